//! A fleet whose instances have a store.

use std::sync::Arc;

use cache_std::{RedisTier, WriteBehind, WriteError, WriteThrough};
use test_support::origin::{Down, Origin, Unbatched, failed};
use test_support::{Flavour, eventually, for_each_flavour, in_parallel};

use crate::rig::{InFleet, Instance, JoinFleet, builder, catch_up, forget, instances};
use crate::server::{AGES, Server};

fn through(flavour: Flavour, db: &Arc<Origin>, tier: RedisTier) -> Instance<WriteThrough> {
    builder(flavour, db).fleet(tier).write_through(db.clone()).build().unwrap()
}

fn behind(flavour: Flavour, db: &Arc<Origin>, tier: RedisTier) -> Instance<WriteBehind> {
    let builder = builder(flavour, db).write_behind(db.clone(), db.on_lost()).fleet(tier);
    builder.flush_after(AGES).write_retries(0).build().unwrap()
}

fn a_write_through_reaches_the_fleet_even_if_it_fails(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let (writer, [reader]) =
        (through(flavour, &db, server.tier()), instances(flavour, &server, &db));
    let agree_on = |row| {
        catch_up(&writer, &reader);
        assert_eq!((reader.load(&1), writer.load(&1)), (Ok(row), Ok(row)));
    };
    agree_on(Some(10));
    writer.write(1, 11).unwrap();
    agree_on(Some(11));

    let own = db.clone();
    db.hook(move |call| {
        own.set(call.changes());
        if call.is_load() { Ok(()) } else { Err(Down) }
    });
    assert_eq!(writer.delete(&1), Err(failed()));
    agree_on(None);
}

fn instances_that_race_to_write_end_with_the_stores_row(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::empty());
    let fleet = [(); 2].map(|()| through(flavour, &db, server.tier()));
    for round in 0..40 {
        let racers = fleet.clone();
        in_parallel(2, move |index| {
            racers[index as usize].write(1, round * 2 + index).unwrap();
            racers[index as usize].load(&1).unwrap();
        });
        for (speaker, hearer) in [(0, 1), (1, 0)] {
            catch_up(&fleet[speaker], &fleet[hearer]);
            assert_eq!(fleet[hearer].load(&1), Ok(db.row(1)));
        }
    }
}

fn a_pending_write_beats_redis_and_its_flush_reaches_the_fleet(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10), (2, 20)]));
    let (writer, [reader]) =
        (behind(flavour, &db, server.tier()), instances(flavour, &server, &db));
    reader.load_many(&[1, 2]).unwrap();
    writer.write(1, 11).unwrap();
    writer.delete(&2).unwrap();
    forget(&writer, &1);
    assert_eq!((writer.load(&1), writer.load(&2)), (Ok(Some(11)), Ok(None)));
    let [late] = instances(flavour, &server, &db);
    assert_eq!(late.load(&1), Ok(Some(10)), "what is pending is not shared");

    writer.flush().unwrap();
    assert_eq!(writer.get(&1), None, "another instance's flush may have come after");
    catch_up(&writer, &reader);
    assert_eq!(reader.load_many(&[1, 2]), Ok(vec![Some(11), None]));
}

fn rows_around_a_bad_one_reach_the_fleet_and_an_outage_loses_none(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::with_rows((0..20).map(|key| (key, 0))));
    let builder = builder(flavour, &db)
        .write_behind(Unbatched(db.clone()), db.on_lost())
        .fleet(server.tier());
    let (writer, [reader]) =
        (builder.flush_after(AGES).build().unwrap(), instances(flavour, &server, &db));
    let keys: Vec<_> = (0..20).collect();
    reader.load_many(&keys).unwrap();
    db.fail_writes();
    keys.iter().for_each(|&key| writer.write(key, 1).unwrap());
    assert_eq!((writer.flush(), writer.pending_writes()), (Err(failed()), 20));

    db.hook(|_| Ok(()));
    assert_eq!(writer.flush(), Ok(()));
    db.refuse(|key| key == 5);
    keys.iter().for_each(|&key| writer.write(key, 2).unwrap());
    assert!(matches!(writer.flush(), Err(WriteError::Lost { writes: 1, .. })));
    catch_up(&writer, &reader);
    let rows = keys.iter().map(|&key| Some(if key == 5 { 1 } else { 2 })).collect();
    assert_eq!(reader.load_many(&keys), Ok(rows));
}

fn a_change_that_the_fleet_was_not_told_of_has_succeeded_and_is_told_later(flavour: Flavour) {
    let (server, db) = (Server::start(), Origin::empty());
    let (through, behind) =
        (through(flavour, &db, server.tier()), behind(flavour, &db, server.tier()));
    let [reader] = instances(flavour, &server, &db);
    eventually(|| through.check_fleet().and(behind.check_fleet()).is_ok());
    reader.insert(1, 10);
    reader.insert(2, 20);
    server.run::<()>("ACL SETUSER default -publish");

    assert_eq!(
        (through.write(1, 11), behind.write(2, 21), behind.flush()),
        (Ok(()), Ok(()), Ok(()))
    );
    assert!(through.flush_fleet().wait().is_err());
    assert!(matches!(behind.close(), Err(WriteError::Unannounced(_))));
    assert_eq!((db.rows(), db.losses(), reader.len()), ([(1, 11), (2, 21)].into(), vec![], 2));

    server.run::<()>("ACL SETUSER default +publish");
    eventually(|| reader.is_empty());
    eventually(|| behind.close() == Ok(()));
}

for_each_flavour!(
    [blocking, tasks],
    a_write_through_reaches_the_fleet_even_if_it_fails,
    instances_that_race_to_write_end_with_the_stores_row,
    a_pending_write_beats_redis_and_its_flush_reaches_the_fleet,
    rows_around_a_bad_one_reach_the_fleet_and_an_outage_loses_none,
    a_change_that_the_fleet_was_not_told_of_has_succeeded_and_is_told_later,
);
