//! The capacities at which to replay a trace when the user names none.

use std::num::NonZeroU64;

use bytesize::ByteSize;

/// Three a decade, so these span a factor of a thousand.
const MOST: usize = 10;

/// Round sizes, up to the first that holds every key: a larger cache would hit no more.
pub fn spread(distinct_weight: u64) -> Vec<NonZeroU64> {
    let decades = (0..u64::MAX.ilog10()).map(|power| 10u64.pow(power));
    let round = decades.flat_map(|decade| [decade, 2 * decade, 5 * decade]);
    let mut sizes = Vec::new();
    for size in round {
        sizes.extend(NonZeroU64::new(size));
        if size >= distinct_weight {
            break;
        }
    }
    sizes.split_off(sizes.len().saturating_sub(MOST))
}

/// A number, or a size such as `64MiB`.
pub fn parse(text: &str) -> Result<NonZeroU64, &'static str> {
    let size = || text.parse().ok().filter(|_| text.ends_with(char::is_alphabetic));
    let number = text.parse().ok().or_else(|| size().map(|size: ByteSize| size.as_u64()));
    number
        .and_then(NonZeroU64::new)
        .ok_or("expected a whole number above zero, or a size such as 64MiB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_at_the_first_size_that_holds_every_key() {
        let sizes = |keys| spread(keys).into_iter().map(NonZeroU64::get).collect::<Vec<_>>();
        assert_eq!(sizes(1), [1]);
        assert_eq!(sizes(20), [1, 2, 5, 10, 20]);
        assert_eq!(sizes(2_001), [5, 10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000]);
    }
}
