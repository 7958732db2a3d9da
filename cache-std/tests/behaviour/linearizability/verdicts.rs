//! The checker's own tests. Most pair a bad history with the nearest good one.

use super::checker::Entries::{MayVanish, Stay};
use super::checker::Op::{self, Claim, Clear, Fail, Fill, Get, Share, ShareFailure};
use super::checker::{Id, Step, is_linearizable};

const REMOVE: Op = Op::Invalidate { found: true };
const REMOVE_NOTHING: Op = Op::Invalidate { found: false };

fn add(value: Id) -> Op {
    Op::Insert { value, replaced: false }
}

fn replace(value: Id) -> Op {
    Op::Insert { value, replaced: true }
}

fn in_turn(ops: &[Op]) -> Vec<Step> {
    (1..).zip(ops).map(|(nth, &op)| Step { start: 2 * nth, end: 2 * nth + 1, op }).collect()
}

fn allows(ops: &[Op]) -> bool {
    is_linearizable(&in_turn(ops), MayVanish)
}

/// `ops` in turn, and one `slow` step that overlaps them all.
fn allows_during(slow: Op, ops: &[Op]) -> bool {
    let mut steps = in_turn(ops);
    steps.push(Step { start: 0, end: u64::MAX, op: slow });
    is_linearizable(&steps, MayVanish)
}

#[test]
fn two_computes_cannot_build_on_one_value() {
    let compute = |seen, value| Op::Compute { seen: Some(seen), value };
    assert!(allows_during(compute(2, 3), &[add(1), compute(1, 2)]));
    assert!(!allows_during(compute(1, 3), &[add(1), compute(1, 2)]));
}

#[test]
fn a_value_must_have_been_written_first() {
    assert!(allows(&[add(1), Get(Some(1)), Share(1)]));
    assert!(!allows(&[Get(Some(1)), add(1)]));
    assert!(!allows(&[add(1), Get(Some(2))]));
    assert!(!allows(&[Share(1), Claim(1), Fill(1)]));
}

#[test]
fn a_replaced_or_removed_value_may_not_be_read() {
    for write in [replace(2), REMOVE, Clear] {
        assert!(allows_during(write, &[add(1), Get(Some(1))]));
        assert!(!allows(&[add(1), write, Get(Some(1))]));
        assert!(!allows(&[add(1), write, Share(1)]));
    }
}

#[test]
fn an_entry_may_vanish_but_never_return() {
    for absence in [Get(None), REMOVE_NOTHING, Claim(2)] {
        assert!(allows(&[add(1), Get(Some(1)), absence]));
        assert!(!allows(&[add(1), absence, Get(Some(1))]));
    }
    assert!(!allows(&[add(1), Get(None), replace(2)]));
    assert!(!allows(&[add(1), Get(None), REMOVE]));
}

#[test]
fn an_entry_may_not_vanish_without_a_reason() {
    for absence in [Get(None), REMOVE_NOTHING, Claim(2), add(2)] {
        assert!(is_linearizable(&in_turn(&[add(1), REMOVE, absence]), Stay));
        assert!(!is_linearizable(&in_turn(&[add(1), absence]), Stay));
    }
    assert!(!is_linearizable(&in_turn(&[Claim(1), Fill(1), Get(None)]), Stay));
}

#[test]
fn a_slow_write_takes_effect_once() {
    assert!(allows_during(replace(2), &[add(1), Get(Some(1)), Get(Some(2))]));
    assert!(!allows_during(replace(2), &[add(1), Get(Some(2)), Get(Some(1))]));
    assert!(!allows_during(add(1), &[Get(Some(1)), Get(None), Get(Some(1))]));
}

#[test]
fn a_value_is_removed_only_once() {
    assert!(allows_during(REMOVE, &[add(1), REMOVE_NOTHING]));
    assert!(!allows_during(REMOVE, &[add(1), REMOVE]));
}

#[test]
fn a_load_that_began_before_a_write_is_never_stored() {
    for write in [REMOVE_NOTHING, Clear, add(2)] {
        assert!(allows(&[write, Claim(1), Fill(1), Get(Some(1))]));
        assert!(allows_during(write, &[Claim(1), Fill(1), Get(Some(1))]));
        assert!(!allows(&[Claim(1), write, Fill(1), Get(Some(1))]));
    }
    assert!(allows(&[Claim(1), add(2), Fill(1), Get(Some(2))]));
    assert!(!allows(&[Claim(1), Clear, Fill(1), REMOVE]));
}

#[test]
fn only_callers_from_before_a_write_share_the_load_that_it_revoked() {
    for (shared, end) in [(Share(1), Fill(1)), (ShareFailure(1), Fail(1))] {
        assert!(allows_during(shared, &[Claim(1), Clear, end]));
        assert!(!allows(&[Claim(1), Clear, shared, end]));
    }
}

#[test]
fn a_key_has_one_load_at_a_time_unless_that_is_revoked() {
    assert!(allows(&[Claim(1), Clear, Claim(2), Fill(2), Fill(1), Get(Some(2))]));
    assert!(!allows(&[Claim(1), Claim(2), Fill(1), Fill(2)]));
    assert!(!allows(&[Claim(1), Clear, Claim(2), Fail(1), Claim(3)]));
}

#[test]
fn a_load_is_not_visible_before_it_lands_nor_a_failure_after() {
    assert!(allows(&[Claim(1), Fail(1), Claim(2)]));
    assert!(!allows(&[Claim(1), Get(Some(1)), Fill(1)]));
    assert!(!allows(&[Claim(1), Fail(1), ShareFailure(1)]));
    assert!(!allows(&[Claim(1), Fail(1), Get(Some(1))]));
}

#[test]
fn the_search_finds_the_one_order_that_works() {
    let steps = |ops: [Op; 5]| ops.map(|op| Step { start: 0, end: 1, op });
    assert!(is_linearizable(&steps([REMOVE, REMOVE, replace(3), add(2), add(1)]), Stay));
    assert!(!is_linearizable(&steps([REMOVE, REMOVE, replace(3), replace(2), add(1)]), Stay));
}
