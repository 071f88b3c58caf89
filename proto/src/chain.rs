use std::{error::Error, iter::successors};

/// An error and its causes on one line, for a log or a status message.
pub fn chain(error: &(dyn Error + 'static)) -> String {
    let mut line = String::new();
    for link in successors(Some(error), |&error| error.source()) {
        let text = link.downcast_ref::<tonic::Status>().map_or_else(|| link.to_string(), |s| s.message().to_owned());
        // Some libraries print their cause as well as linking it.
        if !line.contains(&text) {
            line += if line.is_empty() { "" } else { ": " };
            line += &text;
        }
    }
    line
}
