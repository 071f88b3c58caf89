//! Shows that long work goes on: on standard error, only if that is a terminal, and only once the work has proved slow.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const QUIET_FOR: Duration = Duration::from_millis(400);
const FRAME: Duration = Duration::from_millis(100);

/// Shows nothing except [`during`](Self::during) some work.
#[derive(Clone)]
pub(crate) struct Progress(ProgressBar);

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are constants")
}

impl Progress {
    pub fn new(doing: impl Into<String>) -> Self {
        Self(ProgressBar::hidden().with_style(style("{spinner} {elapsed:>3}  {wide_msg}")).with_message(doing.into()))
    }

    pub fn say(&self, doing: impl Into<String>) {
        self.0.set_message(doing.into());
    }

    /// From here on the work is `total` bytes.
    pub fn count_bytes(&self, total: u64) {
        self.0.set_length(total);
        self.0.set_style(
            style("{spinner} {elapsed:>3}  {bytes} of {total_bytes}  [{bar:20}]  {wide_msg}").progress_chars("=> "),
        );
    }

    pub fn advance(&self, bytes: usize) {
        self.0.inc(bytes as u64);
    }

    /// The line is wiped before this returns, so what is printed next stands alone.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let animate = async {
            tokio::time::sleep(QUIET_FOR).await;
            // This target draws on nothing but a terminal.
            self.0.set_draw_target(ProgressDrawTarget::stderr());
            loop {
                self.0.tick();
                tokio::time::sleep(FRAME).await;
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = animate => never,
        };
        self.0.finish_and_clear();
        outcome
    }
}
