//! Summaries of samples.

/// Interpolates between the two nearest samples. There must be at least one.
pub(crate) fn quantile(samples: &[f64], fraction: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = fraction * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}

pub(crate) fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// Half the distance between the extremes, as a fraction of the median.
pub(crate) fn spread(samples: &[f64]) -> f64 {
    (quantile(samples, 1.0) - quantile(samples, 0.0)) / 2.0 / median(samples)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summaries_ignore_order() {
        assert_eq!(median(&[4.0, 1.0, 3.0, 2.0]), 2.5);
        assert_eq!(spread(&[11.0, 9.0, 10.0]), 0.1);
    }
}
