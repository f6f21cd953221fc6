//! One series over time, as inline SVG.

use maud::{Markup, html};

use super::monitor::Sample;
use crate::config::units::{describe, thousands};

/// The side of the drawing's square, which the page stretches to fit.
const SIDE: f64 = 1000.0;

pub fn render(title: &str, samples: &[Sample], read: fn(&Sample) -> f64) -> Markup {
    let [first, .., last] = samples else {
        return html! { figure { figcaption { (title) } p.empty { "Collecting readings" } } };
    };
    let span = (last.at - first.at).as_secs_f64();
    let top = ceiling(samples.iter().map(read).fold(0.0, f64::max));
    let point = |sample: &Sample| {
        let across = (sample.at - first.at).as_secs_f64() / span;
        format!("{:.0},{:.0} ", across * SIDE, (1.0 - read(sample) / top) * SIDE)
    };
    let line: String = samples.iter().map(point).collect();
    html! {
        figure {
            figcaption { (title) b { (thousands(read(last).round() as i64)) } }
            small { (thousands(top as i64)) }
            svg viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none" role="img" aria-label=(title) {
                polygon points={ "0," (SIDE) " " (line) (SIDE) "," (SIDE) } {}
                polyline points=(line) {}
            }
            small { span { (describe(span)) " ago" } span { "now" } }
        }
    }
}

/// The next of 1, 2, 5, 10, 20 and so on, so that the scale seldom jumps.
fn ceiling(peak: f64) -> f64 {
    let magnitude = 10_f64.powf(peak.max(1.0).log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|step| step * magnitude).find(|&top| top >= peak).unwrap_or(10.0 * magnitude)
}
