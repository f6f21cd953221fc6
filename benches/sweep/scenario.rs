//! A scenario is a set-up, the methods to compare on copies of it, and the end state that each must reach.

use std::str::FromStr;

use pgsweep::cli::throwaway::Server;

use crate::Result;
use crate::report::{Comparison, Outcome, Series};
use crate::study::Scratch;
use crate::trial::{Sample, Trial};

pub struct Scenario {
    pub name: &'static str,
    pub description: String,
    /// SQL that fills an empty database.
    pub setup: String,
    /// The first is the reference for the ratios.
    pub methods: Vec<Method>,
    /// An SQL condition that holds once a method has done its work.
    pub check: String,
    pub comparison: Comparison,
}

pub struct Method {
    pub name: &'static str,
    run: Box<Script>,
}

type Script = dyn Fn(&Trial) -> Result<Sample>;

impl Method {
    /// The name of the method that the report sets against each of the others.
    pub const PGSWEEP: &str = "pgsweep";

    /// `run` prepares what it needs, and passes the part to be timed to [`Trial::measure`].
    pub fn new(name: &'static str, run: impl Fn(&Trial) -> Result<Sample> + 'static) -> Self {
        Self { name, run: Box::new(run) }
    }
}

impl Scenario {
    pub fn run(&self, server: &Server, rounds: u16) -> Result<Outcome> {
        eprintln!("{}: setting up", self.name);
        let original = Scratch::filled(server, "original", &self.setup)?;
        let mut methods: Vec<_> = self.methods.iter().map(|method| Series::new(method.name)).collect();
        for round in 0..usize::from(rounds) {
            // The order rotates, so that no method always runs in the same one's wake.
            for index in (0..methods.len()).map(|turn| (turn + round) % self.methods.len()) {
                let method = &self.methods[index];
                let label = format!("{}, round {}, {}", self.name, round + 1, method.name);
                let trial = original.copy(server, "trial")?;
                let sample = self.try_once(method, &trial.url).map_err(|error| format!("{label}: {error}"))?;
                eprintln!("{label}: {:.2} s", sample.work.seconds);
                methods[index].samples.push(sample);
            }
        }
        Ok(Outcome { name: self.name, description: self.description.clone(), comparison: self.comparison, methods })
    }

    fn try_once(&self, method: &Method, url: &str) -> Result<Sample> {
        let trial = Trial::open(url)?;
        let sample = (method.run)(&trial)?;
        trial.verify(&self.check)?;
        Ok(sample)
    }
}

#[derive(Clone, Copy)]
pub struct Scale(f64);

impl Scale {
    pub fn of(self, count: u32) -> u64 {
        (f64::from(count) * self.0).ceil() as u64
    }
}

impl FromStr for Scale {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let factor = text.parse().ok().filter(|factor| *factor > 0.0 && *factor <= 1000.0);
        factor.map(Self).ok_or("give a number above 0 and up to 1000, such as 0.1")
    }
}
