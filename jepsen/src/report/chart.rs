//! Each call's latency against the time at which it was made, with the faults shaded.

use std::time::Duration;

use itertools::Itertools;
use maud::{Markup, html};

use super::is_call;
use crate::{history::Outcome, options::spelling, verdict::Run};

const LEFT: f64 = 60.0;
const WIDTH: f64 = 1100.0;
/// Leaves room above for the faults' names.
const TOP: f64 = 80.0;
const HEIGHT: f64 = 360.0;
/// The latency axis, as powers of ten of a second.
const DECADES: (f64, f64) = (-4.0, 1.3);
const OUTCOMES: [(Outcome, &str); 3] =
    [(Outcome::Done, "done"), (Outcome::Refused, "refused"), (Outcome::Unknown, "unknown")];

pub fn latency(run: &Run) -> Markup {
    let length = run.length.max(Duration::from_secs(1));
    let x = |time: Duration| (LEFT + WIDTH * time.div_duration_f64(length)).round();
    let y = |latency: Duration| {
        let decade = latency.as_secs_f64().log10().clamp(DECADES.0, DECADES.1);
        (TOP + HEIGHT * (DECADES.1 - decade) / (DECADES.1 - DECADES.0)).round()
    };
    // One dot for each pixel, so that a long run makes no larger a page.
    let dots = |outcome| {
        let calls = run.events.iter().filter(|event| event.outcome == outcome && is_call(event));
        let times = calls.map(|event| &event.time).filter(|time| time.start <= length);
        times.map(|time| format!("M{} {}h0", x(time.start), y(time.end - time.start))).unique().join("")
    };
    let tick_seconds = length.as_secs().div_ceil(75) * 5;
    let ticks = (0..=length.as_secs() / tick_seconds).map(|tick| Duration::from_secs(tick * tick_seconds));
    html! {
        svg viewBox={ "0 0 " (LEFT + WIDTH + 40.0) " " (TOP + HEIGHT + 25.0) } role="img" {
            @for episode in &run.episodes {
                @let (from, to) = (x(episode.time.start), x(episode.time.end));
                @let (Ok(said) | Err(said)) = &episode.evidence;
                rect.fault x=(from) y=(TOP) width=((to - from).max(2.0)) height=(HEIGHT) { title { (said) } }
                text transform={ "translate(" (from + 6.0) " " (TOP - 4.0) ") rotate(-60)" } { (spelling(&episode.fault)) }
            }
            @for latency in (2..8).map(|power| Duration::from_micros(10u64.pow(power))) {
                path.grid d={ "M" (LEFT) " " (y(latency)) "h" (WIDTH) } {}
                text x=(LEFT - 6.0) y=(y(latency) + 4.0) text-anchor="end" { (format!("{latency:?}")) }
            }
            @for tick in ticks {
                text x=(x(tick)) y=(TOP + HEIGHT + 18.0) text-anchor="middle" { (tick.as_secs()) "s" }
            }
            @for (outcome, name) in OUTCOMES { path.dots.(name) d=(dots(outcome)) {} }
        }
        p { @for (_, name) in OUTCOMES { span.(name) { "● " (name) " " } } }
    }
}
