//! How the JVM samples allocations.

const FIRST_RELEASE_WITH_ALLOCATION_EVENTS: u32 = 11;

pub const LACKS_ALLOCATION_EVENTS: &str =
    "allocations are not recorded, since the JVM samples them only from JDK 11 on";

pub fn has_allocation_events(release: u32) -> bool {
    release >= FIRST_RELEASE_WITH_ALLOCATION_EVENTS
}

/// How many objects of this size one sample stands for.
///
/// The distance between two samples is drawn from an exponential distribution with the mean
/// `interval`. An object is sampled if one ends inside it, and stands for the inverse of that
/// chance.
pub fn objects_per_sample(size: u64, interval: u32) -> f64 {
    if interval == 0 || size == 0 {
        return 1.0;
    }
    let chance = -(-(size as f64) / f64::from(interval)).exp_m1();
    chance.recip()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_object_stands_for_the_interval_and_a_large_one_for_itself() {
        const INTERVAL: u32 = 512 << 10;
        let bytes = |size: u64| (size as f64 * objects_per_sample(size, INTERVAL)).round();
        assert_eq!(bytes(64), f64::from(INTERVAL) + 32.0);
        // The object's chance is 1 - 1/e.
        assert_eq!(bytes(INTERVAL.into()), 829_411.0);
        assert_eq!(bytes(1 << 30), f64::from(1 << 30));
    }
}
