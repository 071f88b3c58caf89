//! Numbers, and Kubernetes quantities such as `250m` and `1.5Gi`, read without rounding errors.

/// An integer in any form that tools print one: also `500.0`, `1_000`, and Helm's `2.68435456e+08`.
pub(super) fn whole(text: &str) -> Option<i128> {
    let (above, below) = fraction(&text.trim().replace('_', ""))?;
    (above % below == 0).then_some(above / below)
}

/// A quantity times `scale`, rounded up as Kubernetes does. None if it is malformed, negative or too large.
pub(super) fn scaled(text: &str, scale: i128) -> Option<i64> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power =
        |prefixes: &str, unit: &str| prefixes.split(' ').zip(1..).find(|(prefix, _)| *prefix == unit).map(|p| p.1);
    let (times, per) = match &text[number.len()..] {
        "" => (1, 1),
        unit => (power("Ki Mi Gi Ti Pi Ei", unit).map(|power| (1024_i128.pow(power), 1)))
            .or(power("k M G T P E", unit).map(|power| (1000_i128.pow(power), 1)))
            .or(power("m u n", unit).map(|power| (1, 1000_i128.pow(power))))?,
    };
    let (above, below) = fraction(number)?;
    let above = u128::try_from(above.checked_mul(times)?.checked_mul(scale)?).ok()?;
    above.div_ceil(below.checked_mul(per)?.unsigned_abs()).try_into().ok()
}

/// A decimal number as a numerator and a positive denominator.
fn fraction(text: &str) -> Option<(i128, i128)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (units, decimals) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if !decimals.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let digits: i128 = format!("{units}{decimals}").parse().ok()?;
    let exponent = exponent.parse::<i32>().ok()?.checked_sub(decimals.len().try_into().ok()?)?;
    let shift = 10_i128.checked_pow(exponent.unsigned_abs())?;
    Some(if exponent < 0 { (digits, shift) } else { (digits.checked_mul(shift)?, 1) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_integer_may_be_written_as_tools_print_it() {
        for text in ["268435456", " +268435456 ", "268435456.0", "2.68435456e+08", "268_435_456"] {
            assert_eq!(whole(text), Some(268_435_456), "{text}");
        }
        assert_eq!(whole("9007199254740993"), Some(9_007_199_254_740_993));
        for text in ["", ".", "-", "0.5", "1,000", "256Mi", "0x10", "1e99", "1e-2147483648", ".-5", "NaN"] {
            assert_eq!(whole(text), None, "{text}");
        }
    }

    #[test]
    fn a_quantity_is_exact_and_rounds_up() {
        for (text, millis) in [("1", 1000), ("250m", 250), ("0.1", 100), (".5", 500), ("100u", 1), ("1e1", 10_000)] {
            assert_eq!(scaled(text, 1000), Some(millis), "{text}");
        }
        for (text, bytes) in [("512Mi", 512 << 20), ("1.5Gi", 3 << 29), ("129M", 129_000_000), ("129e6", 129_000_000)] {
            assert_eq!(scaled(text, 1), Some(bytes), "{text}");
        }
        for text in ["", "Mi", "-1", "512MB", "1K", "1 Gi", "8Ei", "1e30Ei"] {
            assert_eq!(scaled(text, 1), None, "{text}");
        }
    }
}
