//! The latencies of the spans of one name, as a histogram with a logarithmic axis.

use serde::Serialize;

use crate::model::profile::rank_of_percentile;

/// The edges of the bars in the first decade, in nanoseconds. Each is about 12% above the last, and round, so that a user can give
/// it to `--slower-than`.
const FIRST_EDGES: [u64; 20] = [
    100, 110, 125, 140, 160, 180, 200, 220, 250, 280, 320, 360, 400, 450, 500, 560, 630, 710, 800,
    900,
];

/// All times are in nanoseconds.
#[derive(Serialize)]
pub struct Latencies {
    median: u64,
    p99: u64,
    longest: u64,
    /// A bar has the latencies above its own edge, up to and including the next. So there is one more edge than bars.
    edges: Vec<u64>,
    counts: Vec<usize>,
}

impl Latencies {
    /// `sorted` ascends, and is not empty.
    pub fn of(sorted: &[u64]) -> Self {
        let longest = sorted[sorted.len() - 1];
        let mut edges = vec![0];
        for edge in all_edges() {
            if edge < sorted[0] {
                edges[0] = edge;
                continue;
            }
            edges.push(edge);
            if edge >= longest {
                break;
            }
        }
        let mut rest = sorted;
        let counts = edges[1..].iter().map(|&edge| {
            let count = rest.partition_point(|&latency| latency <= edge);
            rest = &rest[count..];
            count
        });
        Self {
            median: sorted[rank_of_percentile(50.0, sorted.len())],
            p99: sorted[rank_of_percentile(99.0, sorted.len())],
            longest,
            counts: counts.collect(),
            edges,
        }
    }

    /// How many latencies each bar has, quickest first.
    pub fn counts(&self) -> &[usize] {
        &self.counts
    }
}

fn all_edges() -> impl Iterator<Item = u64> {
    (0..).flat_map(|decade| {
        FIRST_EDGES.map(|edge| edge.saturating_mul(10_u64.saturating_pow(decade)))
    })
}

#[cfg(test)]
mod tests {
    use super::Latencies;

    #[test]
    fn a_latency_on_an_edge_is_not_slower_than_it() {
        let latencies = Latencies::of(&[1000, 1001, 1100, 1300]);
        assert_eq!(latencies.edges, [900, 1000, 1100, 1250, 1400]);
        assert_eq!(latencies.counts, [1, 2, 0, 1]);
        assert_eq!([latencies.median, latencies.p99], [1100, 1300]);
    }

    #[test]
    fn every_latency_has_a_bar() {
        let Latencies { edges, counts, .. } = Latencies::of(&[0, u64::MAX]);
        assert_eq!(edges[..2], [0, 100]);
        assert_eq!([counts[0], counts[counts.len() - 1]], [1, 1]);
    }
}
