//! Snapshots of values as users derive them. These tests have a binary of their own because serde_json's
//! comparisons with numbers would leave the types in other tests' assertions ambiguous.

#![cfg(all(feature = "snapshot", not(loom)))]

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cache_std::{Cache, SnapshotError, SnapshotOptions};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

const USUAL: SnapshotOptions = SnapshotOptions::new();

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Empty,
    Peer { address: IpAddr, ports: BTreeMap<u16, bool> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "content")]
enum Adjacent {
    Empty,
    Pair(i8, char),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Small(u32),
    Large(u64),
    Named { name: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Wide {
    wide: u128,
}

/// One type for all cases, since each builds the cache anew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Any {
    Tagged(Tagged),
    Adjacent(Adjacent),
    Untagged(Untagged),
    Json(Option<Value>),
    Hashed(HashSet<u8>, HashMap<(u8, u8), f32>),
    Sparse {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        first: Option<u8>,
        second: Option<Option<u8>>,
    },
    Flat(Flat),
    FlatWide(FlatWide),
    Wide(Wide),
    Nested(Box<Any>),
    Ticking(#[serde(serialize_with = "tick")] u64),
    #[serde(skip)]
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flat {
    id: u8,
    #[serde(flatten)]
    rest: HashMap<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FlatWide {
    #[serde(flatten)]
    rest: Wide,
}

/// As a counter that other threads raise meanwhile.
fn tick<S: Serializer>(_: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    static TICKS: AtomicU64 = AtomicU64::new(0);
    serializer.serialize_u64(TICKS.fetch_add(1, SeqCst))
}

fn nested(depth: usize) -> Any {
    (0..depth).fold(Any::Json(None), |inner, _| Any::Nested(inner.into()))
}

fn holding(values: &[Any]) -> Cache<Option<Option<u8>>, Any> {
    let cache = Cache::new(100);
    (0..).zip(values).for_each(|(key, value)| _ = cache.insert(Some(Some(key)), value.clone()));
    cache
}

#[test]
fn what_users_derive_comes_back_equal() {
    let json = json!({"a": [1, -2, 3.5, 1.0, null, u64::MAX], "b": {"c": "é", "d": {}}});
    let values = [
        Any::Tagged(Tagged::Empty),
        Any::Tagged(Tagged::Peer { address: [10, 0, 0, 1].into(), ports: [(80, true)].into() }),
        Any::Adjacent(Adjacent::Empty),
        Any::Adjacent(Adjacent::Pair(-1, 'ß')),
        Any::Untagged(Untagged::Small(1)),
        Any::Untagged(Untagged::Large(1 << 40)),
        Any::Untagged(Untagged::Named { name: "x".repeat(70_000) }),
        Any::Json(Some(json.clone())),
        Any::Hashed((0..50).collect(), (0..50).map(|it| ((it, it), f32::INFINITY)).collect()),
        Any::Sparse { first: None, second: Some(Some(2)) },
        Any::Sparse { first: Some(1), second: None },
        Any::Flat(Flat { id: 1, rest: [("x".into(), json), ("y".into(), json!(0))].into() }),
        Any::Wide(Wide { wide: u128::MAX }),
        nested(255),
    ];
    let (mut bytes, new) = (Vec::new(), holding(&[]));
    holding(&values).save_to(&mut bytes, &USUAL).unwrap();
    new.restore_from(&bytes[..], &USUAL).unwrap();
    (0..).zip(values).for_each(|(key, value)| assert_eq!(new.get(&Some(Some(key))), Some(value)));
}

#[test]
fn a_value_that_would_not_come_back_fails_the_save_or_is_left_out() {
    for (value, cause) in [
        (Any::Sparse { first: None, second: Some(None) }, "come back as another"),
        (Any::Json(Some(Value::Null)), "come back as another"),
        (Any::Untagged(Untagged::Large(1)), "come back as another"),
        (Any::FlatWide(FlatWide { rest: Wide { wide: 1 } }), "would not decode again"),
        (nested(256), "nests more than 256 deep"),
        (Any::Skipped, "cannot be serialized"),
    ] {
        let old = holding(&[value, Any::Json(None)]);
        let error = old.save_to(io::sink(), &USUAL).unwrap_err().to_string();
        assert!(
            error.starts_with("cannot save a value of type") && error.contains(cause),
            "{error}"
        );
        let report = old.save_to(io::sink(), &USUAL.skip_unencodable()).unwrap();
        assert_eq!((report.saved, report.unencodable), (1, 1));
    }
}

#[test]
fn a_key_that_would_become_another_fails_the_save_and_spares_the_old_file() {
    let (folder, cache) = (tempfile::tempdir().unwrap(), holding(&[Any::Json(None)]));
    let path = folder.path().join("cache");
    cache.save(&path).unwrap();
    cache.insert(Some(None), Any::Json(None));
    assert!(cache.save(&path).unwrap_err().to_string().starts_with("cannot save a key of type"));
    assert_eq!(holding(&[]).restore(&path).unwrap().restored, 1);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_value_that_changes_by_itself_is_saved() {
    assert_eq!(holding(&[Any::Ticking(0)]).save_to(io::sink(), &USUAL).unwrap().saved, 1);
}

#[test]
fn values_of_another_type_or_version_are_refused() {
    let (old, mut bytes, new) = (holding(&[Any::Json(None)]), Vec::new(), Cache::new(10));
    old.save_to(&mut bytes, &USUAL).unwrap();
    new.insert(Some(Some(9u8)), 9u8);
    let error = new.restore_from(&bytes[..], &USUAL).unwrap_err();
    assert!(
        matches!(&error, SnapshotError::Undecodable(cause) if cause.contains("value of type `u8`")),
        "{error}"
    );
    let error = new.restore_from(&bytes[..], &USUAL.version(2)).unwrap_err();
    assert_eq!(error.to_string(), "the snapshot has version 0 of its values, and not 2");
    assert_eq!(new.len(), 1);
}
