/// The least count for which `holds`, given that it does for `all` and not for none.
pub(crate) fn first_true(all: usize, holds: impl Fn(usize) -> bool) -> usize {
    bisect(all, |_| 1, holds)
}

/// The same to within 3%, so that the tries do not grow with the count. Up to 63 it is exact.
pub(super) fn nearly_first_true(all: usize, holds: impl Fn(usize) -> bool) -> usize {
    bisect(all, |count| (count / 32).max(1), holds)
}

fn bisect(all: usize, slack: impl Fn(usize) -> usize, holds: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, all);
    while high - low > slack(high) {
        let middle = low.midpoint(high);
        *(if holds(middle) { &mut high } else { &mut low }) = middle;
    }
    high
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_that_is_found_holds_and_is_near_the_least() {
        for least in [1, 2, 31, 63, 64, 999, 54_321, 100_000] {
            assert_eq!(first_true(100_000, |count| count >= least), least);
            let near = nearly_first_true(100_000, |count| count >= least);
            assert!((least..=if least < 64 { least } else { least + least / 30 }).contains(&near), "{least}: {near}");
        }
    }
}
