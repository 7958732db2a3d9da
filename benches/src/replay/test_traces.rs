//! Small traces for tests.

use super::fields::Fields;
use super::trace::Trace;

/// One request a letter.
pub fn letters(letters: &str) -> Trace {
    let text: String = letters.chars().flat_map(|key| [key, '\n']).collect();
    Trace::read(text.as_bytes(), &Fields::default()).unwrap()
}

/// Lines of a key, a weight and a cost.
pub fn sized(lines: &str) -> Trace {
    let [key, weight, cost] = ["1", "2", "3"].map(|field| field.parse().ok());
    let fields = Fields { key: Vec::from_iter(key), weight, cost, ..Fields::default() };
    Trace::read(lines.as_bytes(), &fields).unwrap()
}

/// Requests spread evenly over `keys` keys.
pub fn random(seed: u64, requests: usize, keys: u32) -> Trace {
    let mut rng = fastrand::Rng::with_seed(seed);
    let text: String = (0..requests).map(|_| format!("{}\n", rng.u32(..keys))).collect();
    Trace::read(text.as_bytes(), &Fields::default()).unwrap()
}
