//! How [`Runs`] are stored: a few as JSON pairs, and many as one compressed string.
//!
//! Where ids step by more than one, as on Galera, every change is a run of its own. A consumer that lags behind another
//! by a million changes would then need a row larger than the server accepts.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::runs::Runs;

const MOST_PAIRS: usize = 100;

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    Pairs(Runs),
    /// Base64 of zstd of each run's two ends, each as its distance from the end before, in 64 bits, little-endian.
    Packed(String),
}

pub fn serialize<S: Serializer>(runs: &[(u64, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    if runs.len() <= MOST_PAIRS {
        return runs.serialize(serializer);
    }
    let mut distances = Vec::with_capacity(runs.len() * 16);
    let mut previous = 0;
    for end in runs.iter().flat_map(|(first, last)| [*first, *last]) {
        distances.extend_from_slice(&end.wrapping_sub(previous).to_le_bytes());
        previous = end;
    }
    serializer.serialize_str(
        &BASE64_STANDARD
            .encode(zstd::bulk::compress(&distances, zstd::DEFAULT_COMPRESSION_LEVEL).map_err(ser::Error::custom)?),
    )
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Runs, D::Error> {
    let packed = match Stored::deserialize(deserializer)? {
        Stored::Pairs(runs) => return Ok(runs),
        Stored::Packed(text) => BASE64_STANDARD.decode(text).map_err(de::Error::custom)?,
    };
    let distances = zstd::decode_all(&packed[..]).map_err(de::Error::custom)?;
    let mut end = 0_u64;
    let mut advance = |distance: &[u8; 8]| {
        end = end.wrapping_add(u64::from_le_bytes(*distance));
        end
    };
    let pairs = distances.as_chunks::<8>().0.as_chunks::<2>().0;
    Ok(pairs.iter().map(|[first, last]| (advance(first), advance(last))).collect())
}

#[cfg(test)]
mod tests {
    use crate::model::Acknowledged;
    use crate::model::runs::joined;

    #[test]
    fn runs_come_back_as_they_were_stored() {
        let mut rng = fastrand::Rng::with_seed(13);
        for _ in 0..100 {
            let ids = (1..rng.u64(..1000)).filter(|_| rng.bool());
            let acknowledged = Acknowledged { runs: joined(ids.map(|id| (id, id))), ..Acknowledged::default() };
            assert_eq!(
                serde_json::from_str::<Acknowledged>(&serde_json::to_string(&acknowledged).unwrap()).unwrap(),
                acknowledged
            );
        }
    }

    #[test]
    fn a_million_ids_with_even_gaps_take_little_room() {
        let acknowledged =
            Acknowledged { runs: (0..1_000_000).map(|id| (id * 3, id * 3)).collect(), ..Acknowledged::default() };
        assert!(serde_json::to_string(&acknowledged).unwrap().len() < 10_000);
    }
}
