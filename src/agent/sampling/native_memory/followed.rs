//! The addresses of the sampled blocks that have not been freed. Every `free` asks, so a miss reads one byte.
//!
//! Only the thread that owns a block inserts or removes its address, so no two race for the same one.

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

const BUCKET_BITS: u32 = 15;
/// Sampling thins out long before the buckets fill.
const BUCKET_SIZE: usize = 8;

pub static FOLLOWED: Followed = Followed {
    sizes: [const { AtomicU8::new(0) }; _],
    buckets: [const { [const { AtomicUsize::new(0) }; _] }; _],
    count: AtomicUsize::new(0),
};

pub struct Followed {
    /// How many addresses each bucket has.
    sizes: [AtomicU8; 1 << BUCKET_BITS],
    buckets: [[AtomicUsize; BUCKET_SIZE]; 1 << BUCKET_BITS],
    count: AtomicUsize,
}

#[inline(always)]
fn bucket_of(address: usize) -> usize {
    // Blocks lie at regular distances, which one multiplication would pile up in a few buckets.
    let mixed = address.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> (usize::BITS - BUCKET_BITS)
}

impl Followed {
    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    /// Says whether there was room.
    pub fn insert(&self, address: usize) -> bool {
        let bucket = bucket_of(address);
        // The counts rise first, so that a `clear` cannot take them below zero.
        self.sizes[bucket].fetch_add(1, Relaxed);
        self.count.fetch_add(1, Relaxed);
        let has_room = self.exchange(bucket, 0, address);
        if !has_room {
            self.count_removal(bucket);
        }
        has_room
    }

    /// Says whether the address was there.
    #[inline(always)]
    pub fn remove(&self, address: usize) -> bool {
        let bucket = bucket_of(address);
        self.sizes[bucket].load(Relaxed) > 0 && self.remove_from(bucket, address)
    }

    #[inline(never)]
    fn remove_from(&self, bucket: usize, address: usize) -> bool {
        let was_there = address != 0 && self.exchange(bucket, address, 0);
        if was_there {
            self.count_removal(bucket);
        }
        was_there
    }

    fn exchange(&self, bucket: usize, old: usize, new: usize) -> bool {
        let mut places = self.buckets[bucket].iter();
        places.any(|place| {
            place.load(Relaxed) == old && place.compare_exchange(old, new, Relaxed, Relaxed).is_ok()
        })
    }

    fn count_removal(&self, bucket: usize) {
        self.sizes[bucket].fetch_sub(1, Relaxed);
        self.count.fetch_sub(1, Relaxed);
    }

    pub fn clear(&self) {
        for (size, places) in self.sizes.iter().zip(&self.buckets) {
            for place in places.iter().take_while(|_| size.load(Relaxed) > 0) {
                self.remove(place.load(Relaxed));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_at_any_regular_distance_find_room_and_are_found_once() {
        for distance in [16, 48, 4096, 65_552, 1 << 20] {
            let addresses = (0..50_000).map(|index| 0x7f00_0000_0010 + index * distance);
            let refused = addresses
                .clone()
                .filter(|&address| !FOLLOWED.insert(address))
                .count();
            assert!(refused < 10, "{refused} at {distance}");
            assert!(!FOLLOWED.remove(0) && !FOLLOWED.remove(8));
            let mut first = addresses.clone().take(100);
            assert!(first.all(|address| FOLLOWED.remove(address) && !FOLLOWED.remove(address)));
            FOLLOWED.clear();
            assert_eq!(FOLLOWED.count(), 0);
            assert!(
                !addresses
                    .into_iter()
                    .any(|address| FOLLOWED.remove(address))
            );
        }
    }
}
