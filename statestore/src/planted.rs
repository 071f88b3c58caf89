//! Bugs that the fault tests must be seen to catch. Without the feature `planted-bugs` they are compiled out.

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bug {
    StaleRead,
    EarlyAck,
    DoubleApply,
}

impl Bug {
    #[cfg(not(feature = "planted-bugs"))]
    pub const fn is_planted(self) -> bool {
        false
    }

    #[cfg(feature = "planted-bugs")]
    pub fn is_planted(self) -> bool {
        static PLANTED: std::sync::LazyLock<Option<Bug>> =
            std::sync::LazyLock::new(|| match std::env::var("LOAM_PLANTED_BUG").as_deref() {
                Ok("stale-read") => Some(Bug::StaleRead),
                Ok("early-ack") => Some(Bug::EarlyAck),
                Ok("double-apply") => Some(Bug::DoubleApply),
                _ => None,
            });
        *PLANTED == Some(self)
    }
}
