//! The settings that change how work is cut up and when it ends, and must not change its result.

use fastrand::Rng;

use crate::support::Cli;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// `None` is the default, here and below.
    pub time_share: Option<&'static str>,
    pub settle: Option<&'static str>,
}

impl Pace {
    pub fn draw(rng: &mut Rng) -> Self {
        Self {
            time_share: rng.choice([None, None, Some("50%"), Some("off")]).unwrap(),
            settle: rng.choice([None, Some("200ms"), Some("0s")]).unwrap(),
        }
    }

    /// The config of `cli` with this pace, in place of the quick one that tests get.
    pub fn config(self, cli: &Cli) -> String {
        let usual = std::fs::read_to_string(cli.path("pgsweep.yml")).unwrap();
        let others = usual.lines().filter(|line| !line.starts_with("throttle:") && !line.starts_with("settle:"));
        others.flat_map(|line| [line, "\n"]).collect::<String>() + &self.keys()
    }

    pub fn apply(self, cli: &Cli) {
        cli.write("pgsweep.yml", self.config(cli));
    }

    pub fn keys(self) -> String {
        let time_share = self.time_share.map(|share| format!("throttle: {{time_share: {share}}}\n"));
        let settle = self.settle.map(|time| format!("settle: {time}\n"));
        time_share.into_iter().chain(settle).collect()
    }
}
