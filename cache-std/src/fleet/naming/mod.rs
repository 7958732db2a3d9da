//! Finds the name that a key has in Redis.
//!
//! Two things stand in the way. `Cache::invalidate` gets only something that hashes and compares like a
//! key, and equal keys may be encoded differently. What a key feeds a hasher answers both. Most keys can
//! be [rebuilt](rebuild) from it, and are named after that one spelling. Any other key's record has it
//! as a tag, which every invalidation of the key also marks.

mod rebuild;
mod recording;

use std::hash::{Hash, Hasher};

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::rebuild::rebuild;
use self::recording::Recording;
use super::format::{self, Hashed, Name, Named, Notice};
use crate::load::tier::Query;

/// `None` unless it decodes to the same key, or two keys could share a name.
fn name_of<K: Serialize + DeserializeOwned + Eq>(key: &K) -> Option<Name> {
    let mut name = Vec::new();
    format::encode(key, &mut name)?;
    (format::decode::<K>(&name)? == *key).then_some(name)
}

/// `None` if `key` cannot be shared.
pub(super) fn name<K: Serialize + DeserializeOwned + Hash + Eq>(key: &K) -> Option<Named> {
    let recording = Recording::of(|mut hasher| key.hash(&mut hasher));
    Some(match rebuild(&recording.bytes, |rebuilt: &K| rebuilt == key) {
        Some(rebuilt) => Named { name: name_of(&rebuilt)?, equals: None },
        None => Named { name: name_of(key)?, equals: Some(recording.calls) },
    })
}

/// The notice for the key that `query` stands for, if that can be rebuilt and named.
pub(super) fn notice_of<K: Serialize + DeserializeOwned + Eq>(
    query: &Query<'_, K>,
) -> Option<Notice> {
    let key = rebuild(&Recording::of(query.hash).bytes, query.matches)?;
    Some(Notice::Key(Named { name: name_of(&key)?, equals: None }))
}

pub(super) fn hashed(hash: impl FnOnce(&mut dyn Hasher)) -> Hashed {
    Recording::of(hash).calls
}

/// Lends `with` a query for the keys that hash as `key` says.
pub(super) fn with_query<K: Hash, R>(key: &Hashed, with: impl FnOnce(Query<'_, K>) -> R) -> R {
    with(Query {
        hash: &|hasher| _ = recording::replay(key, hasher),
        matches: &|other| hashed(|mut hasher| other.hash(&mut hasher)) == *key,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fmt::Debug;
    use std::hash::BuildHasher;
    use std::path::PathBuf;

    use cache_core::DefaultHashBuilder;
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    enum Row {
        Settings,
        User(u64),
        Page { path: String, number: Option<i16> },
    }

    fn assert_is_rebuilt<K: Serialize + DeserializeOwned + Hash + Eq + Debug>(key: K) {
        let named = Named { name: name_of(&key).unwrap(), equals: None };
        let query = Query { hash: &|mut it| key.hash(&mut it), matches: &|it: &K| *it == key };
        assert_eq!(notice_of(&query), Some(Notice::Key(named.clone())), "{key:?}");
        assert_eq!(name(&key), Some(named));
    }

    #[test]
    fn usual_keys_are_named_from_their_hash_alone() {
        assert_is_rebuilt((7u8, -7i32, usize::MAX, u128::MAX, true, 'é', ()));
        assert_is_rebuilt((2u64, String::new(), Box::<str>::from("é\0")));
        assert_is_rebuilt((vec![255u8, 0], vec![vec!["a".to_owned()], vec![]]));
        assert_is_rebuilt(("sha".to_owned(), [9u8; 32]));
        assert_is_rebuilt(BTreeMap::from([(1u8, 2u16), (3, 4)]));
        assert_is_rebuilt(vec![
            Row::Settings,
            Row::User(1),
            Row::Page { path: "/".to_owned(), number: Some(-1) },
        ]);
    }

    #[test]
    fn equal_keys_with_other_names_are_found_by_what_they_hash() {
        let paths = ["a/b", "a//b/", "ab"].map(PathBuf::from);
        let [one, same, other] = paths.each_ref().map(|path| name(path).unwrap());
        assert!(one.name != same.name && one.equals == same.equals && one.equals != other.equals);

        let hasher = DefaultHashBuilder::with_seed(1);
        with_query(&one.equals.unwrap(), |query: Query<'_, PathBuf>| {
            assert_eq!(hasher.hash_one(&query), hasher.hash_one(&paths[1]));
            assert_eq!(paths.each_ref().map(query.matches), [true, true, false]);
        });
    }

    #[test]
    fn keys_that_would_share_a_name_get_none() {
        assert_eq!(name_of(&None::<Option<u8>>), Some(vec![0xf6]));
        assert_eq!(name(&Some(None::<u8>)), None);
    }
}
