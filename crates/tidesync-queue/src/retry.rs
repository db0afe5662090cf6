use std::time::Duration;

/// Exponential backoff with full jitter: after the nth failure in a row, the wait is random
/// between zero and `base` × 2ⁿ⁻¹, or `cap` if that is less.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RetryPolicy {
    /// The longest wait after a first failure.
    pub base: Duration,
    /// The longest wait after any failure.
    pub cap: Duration,
    /// How many failed attempts make an entry a dead letter. Reconnecting never gives up.
    pub attempts: u32,
    /// The longest "retry after" from a peer that is honoured.
    pub retry_after_max: Duration,
}

impl Default for RetryPolicy {
    /// 2, 4, 8, 16 s and so on up to 60 s, 8 attempts, and "retry after" up to an hour.
    fn default() -> Self {
        Self {
            base: Duration::from_secs(2),
            cap: Duration::from_secs(60),
            attempts: 8,
            retry_after_max: Duration::from_secs(3600),
        }
    }
}

impl RetryPolicy {
    /// The wait after so many failures in a row, given 32 random bits and the peer's wish.
    pub fn wait(&self, failures: u32, random: u32, retry_after: Option<Duration>) -> Duration {
        let doubled = (self.base).saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        let ceiling = doubled
            .min(self.cap)
            .min(Duration::from_secs(u32::MAX.into()));
        let jittered = ceiling.mul_f64(f64::from(random) / f64::from(u32::MAX));
        jittered.max(retry_after.unwrap_or_default().min(self.retry_after_max))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ceiling_doubles_up_to_the_cap() {
        let ceiling = |n| RetryPolicy::default().wait(n, u32::MAX, None).as_secs();
        assert_eq!(
            [1, 2, 3, 4, 5, 6, 999].map(ceiling),
            [2, 4, 8, 16, 32, 60, 60]
        );
    }

    #[test]
    fn jitter_spans_the_whole_range() {
        let wait = |random| RetryPolicy::default().wait(3, random, None).as_millis();
        assert_eq!([0, 1 << 30, 1 << 31].map(wait), [0, 2000, 4000]);
    }

    #[test]
    fn retry_after_is_honoured_within_its_bound() {
        let wait = |secs| RetryPolicy::default().wait(1, 0, Some(Duration::from_secs(secs)));
        assert_eq!([90, u64::MAX].map(|secs| wait(secs).as_secs()), [90, 3600]);
    }
}
