//! A request's body that can be sent again after a worker has refused it, without waiting for all of it first.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use parking_lot::Mutex;
use tonic::Status;

/// A worker refuses without reading, so flow control keeps what a refused attempt takes below this: the worker's
/// window, the router's send buffer, and one frame.
const LIMIT: usize = 4 * loam_identity::STREAM_WINDOW as usize;

/// `None` for an empty body.
pub(crate) struct Recording<B>(Option<Arc<Mutex<Tape<B>>>>);

struct Tape<B> {
    source: B,
    /// Every frame so far, until there are too many.
    frames: Option<Vec<Frame<Bytes>>>,
    bytes: usize,
    /// Only the latest playback may read.
    playbacks: usize,
}

struct Playback<B> {
    tape: Arc<Mutex<Tape<B>>>,
    number: usize,
    position: usize,
}

impl<B: Body<Data = Bytes, Error: ToString> + Unpin + Send + 'static> Recording<B> {
    pub fn new(source: B) -> Self {
        let tape = |source| Arc::new(Mutex::new(Tape { source, frames: Some(Vec::new()), bytes: 0, playbacks: 0 }));
        Self(Some(source).filter(|source| !source.is_end_stream()).map(tape))
    }

    /// The body from its start, unless too much of it has gone by.
    pub fn play(&self) -> Option<tonic::body::Body> {
        let Some(tape) = &self.0 else { return Some(tonic::body::Body::empty()) };
        let mut locked = tape.lock();
        locked.frames.as_ref()?;
        locked.playbacks += 1;
        Some(tonic::body::Body::new(Playback { tape: tape.clone(), number: locked.playbacks, position: 0 }))
    }
}

fn copy(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.data_ref() {
        Some(data) => Frame::data(data.clone()),
        None => Frame::trailers(frame.trailers_ref().cloned().unwrap_or_default()),
    }
}

impl<B: Body<Data = Bytes, Error: ToString> + Unpin> Body for Playback<B> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        let tape = &mut *this.tape.lock();
        if tape.playbacks != this.number {
            return Poll::Ready(Some(Err(Status::cancelled("the request was sent again"))));
        }
        if let Some(frame) = tape.frames.as_ref().and_then(|frames| frames.get(this.position)) {
            this.position += 1;
            return Poll::Ready(Some(Ok(copy(frame))));
        }

        let next = ready!(Pin::new(&mut tape.source).poll_frame(context));
        match (&next, &mut tape.frames) {
            (None, _) => {}
            (Some(Ok(frame)), Some(frames)) if tape.bytes < LIMIT => {
                tape.bytes += frame.data_ref().map_or(0, Bytes::len);
                frames.push(copy(frame));
                this.position += 1;
            }
            // After an error too, or a later playback would pass off the part as the whole.
            (Some(_), frames) => *frames = None,
        }
        Poll::Ready(next.map(|frame| frame.map_err(|error| Status::cancelled(error.to_string()))))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::stream;
    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    fn recording(chunks: Vec<Bytes>) -> Recording<impl Body<Data = Bytes, Error = Infallible> + Unpin + Send> {
        Recording::new(StreamBody::new(stream::iter(chunks.into_iter().map(|chunk| Ok(Frame::data(chunk))))))
    }

    #[tokio::test]
    async fn a_second_playback_is_whole_and_cuts_off_the_first() {
        let recording = recording(vec!["a".into(), "b".into(), "c".into()]);
        let mut first = recording.play().unwrap();
        first.frame().await.unwrap().unwrap();
        let second = recording.play().unwrap();
        assert!(first.frame().await.unwrap().is_err());
        assert_eq!(second.collect().await.unwrap().to_bytes(), "abc");
    }

    #[tokio::test]
    async fn a_long_body_passes_whole_but_is_not_kept() {
        let recording = recording(vec![vec![0; LIMIT].into(); 3]);
        assert_eq!(recording.play().unwrap().collect().await.unwrap().to_bytes().len(), 3 * LIMIT);
        assert!(recording.play().is_none());
    }
}
