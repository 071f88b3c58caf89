//! Changes a part of an object. The API only replaces whole ones, and refuses if another write came in between.

use std::time::Duration;

use tonic::{Code, Response, Status};

/// A call's outcome while its code can still be looked at.
pub(crate) type Answer<T> = Result<Response<T>, Status>;

const RETRIES: u64 = 20;

/// Repeats `read_and_write` while it loses to other writers, also to one that creates the object first.
pub(crate) async fn edit<T>(read_and_write: impl AsyncFn() -> Answer<T>) -> Answer<T> {
    for retry in 1..=RETRIES {
        match read_and_write().await {
            Err(status) if matches!(status.code(), Code::Aborted | Code::AlreadyExists) => {
                tracing::debug!("reading again: {}", status.message());
                tokio::time::sleep(Duration::from_millis(rand::random_range(0..20 * retry))).await;
            }
            answer => return answer,
        }
    }
    read_and_write().await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_lost_race_is_tried_again_and_no_other_failure_is() {
        let (codes, tries) = ([Code::Aborted, Code::AlreadyExists, Code::Unavailable, Code::Aborted], Cell::new(0));
        let answer = edit::<()>(async || Err(Status::new(codes[tries.replace(tries.get() + 1)], ""))).await;
        assert_eq!((answer.unwrap_err().code(), tries.get()), (Code::Unavailable, 3));
    }
}
