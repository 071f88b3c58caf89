//! A run as one page that needs no other file.

mod chart;

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::{
    check::Finding,
    history::{Event, Op, Outcome},
    options::spelling,
    verdict::Run,
    workload::Workload,
};

const STYLE: &str = include_str!("report/style.css");
/// One bug tends to spoil many objects in the same way.
const MAX_PICTURES: usize = 3;

pub fn page(title: &str, arguments: &str, run: &Run) -> String {
    let complaints = run.complaints();
    let pictures = run.findings.iter().filter_map(|finding| match finding {
        Finding::Violation { object, picture: Some(page), .. } => Some((object, String::from_utf8_lossy(page))),
        _ => None,
    });
    let page = html! {
        (DOCTYPE)
        meta charset="utf-8";
        title { (title) }
        style { (PreEscaped(STYLE)) }
        h1 { (title) }
        p { code { "loam-jepsen " (arguments) } }
        h2 { "Latency" }
        (chart::latency(run))
        @if !complaints.is_empty() {
            h2 { "What went wrong" }
            @for complaint in &complaints { pre { (complaint) } }
        }
        @for (object, page) in pictures.take(MAX_PICTURES) {
            h2 { "Counterexample: " (object) }
            p { "Each row is a client. The line joins the operations for as long as some order explains them." }
            iframe srcdoc=(page) {}
        }
        h2 { "Operations" }
        table {
            tr { @for head in ["Workload", "Done", "Of them writes", "Refused", "Unknown", "Median", "p99"] { th { (head) } } }
            @for workload in &run.workloads { (operations(run, *workload)) }
        }
        h2 { "Faults" }
        table {
            tr { th { "From" } th { "To" } th { "Fault" } th { "Evidence" } }
            @for episode in &run.episodes {
                @let (Ok(said) | Err(said)) = &episode.evidence;
                tr.failed[episode.evidence.is_err()] {
                    td { (format!("{:.1?}", episode.time.start)) }
                    td { (format!("{:.1?}", episode.time.end)) }
                    td { (spelling(&episode.fault)) }
                    td { (said) }
                }
            }
        }
    };
    page.into_string()
}

/// A change that a watch delivers answers no call, and so has no latency.
fn is_call(event: &Event) -> bool {
    !matches!(event.op, Op::Watch(_))
}

fn operations(run: &Run, workload: Workload) -> Markup {
    let with = |outcome| run.events.iter().filter(move |event| event.workload == workload && event.outcome == outcome);
    let calls = with(Outcome::Done).filter(|event| is_call(event));
    let latencies = calls.map(|event| event.time.end - event.time.start).sorted().collect_vec();
    let percentile = |rank| latencies.get(latencies.len() * rank / 100).map(|latency| format!("{latency:.1?}"));
    html! {
        tr {
            td { (spelling(&workload)) }
            td { (with(Outcome::Done).count()) }
            td { (run.writes(workload)) }
            td { (with(Outcome::Refused).count()) }
            td { (with(Outcome::Unknown).count()) }
            @for rank in [50, 99] { td { (percentile(rank).unwrap_or_default()) } }
        }
    }
}
