//! A fleet whose instances have a store.

use cache_std::{RedisTier, WriteBehind, WriteError, WriteThrough};

use super::Wait;
use super::rig::{Instance, builder, catch_up, instances};
use crate::db::{Db, Down, Rows, failed};
use crate::server::{AGES, Server};
use crate::support::{eventually, in_parallel};

fn through(db: &Db, tier: RedisTier) -> Instance<WriteThrough> {
    builder(db).fleet(tier).write_through(db.clone()).build().unwrap()
}

fn behind(db: &Db, tier: RedisTier) -> Instance<WriteBehind> {
    let builder = builder(db).write_behind(db.clone(), db.on_lost()).fleet(tier);
    builder.flush_after(AGES).write_retries(0).build().unwrap()
}

#[test]
fn a_write_through_reaches_the_fleet_even_if_it_fails() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10)]));
    let (writer, [reader]) = (through(&db, server.tier()), instances(&server, &db));
    let agree_on = |row| {
        catch_up(&writer, &reader);
        assert_eq!((reader.load(&1).wait(), writer.load(&1).wait()), (Ok(row), Ok(row)));
    };
    agree_on(Some(10));
    writer.write(1, 11).wait().unwrap();
    agree_on(Some(11));

    let own = db.clone();
    db.hook(move |call| {
        own.set(call.changes());
        if call.is_load() { Ok(()) } else { Err(Down) }
    });
    assert_eq!(writer.delete(&1).wait(), Err(failed()));
    agree_on(None);
}

#[test]
fn instances_that_race_to_write_end_with_the_stores_row() {
    let (server, db) = (Server::start(), Db::default());
    let fleet = [(); 2].map(|()| through(&db, server.tier()));
    for round in 0..40 {
        let racers = fleet.clone();
        in_parallel(2, move |index| {
            racers[index as usize].write(1, round * 2 + index).wait().unwrap();
            racers[index as usize].load(&1).wait().unwrap();
        });
        for (speaker, hearer) in [(0, 1), (1, 0)] {
            catch_up(&fleet[speaker], &fleet[hearer]);
            assert_eq!(fleet[hearer].load(&1).wait(), Ok(db.row(1)));
        }
    }
}

#[test]
fn a_pending_write_beats_redis_and_its_flush_reaches_the_fleet() {
    let (server, db) = (Server::start(), Db::with_rows([(1, 10), (2, 20)]));
    let (writer, [reader]) = (behind(&db, server.tier()), instances(&server, &db));
    reader.load_many(&[1, 2]).wait().unwrap();
    writer.write(1, 11).wait().unwrap();
    writer.delete(&2).wait().unwrap();
    (*writer).invalidate_all();
    assert_eq!((writer.load(&1).wait(), writer.load(&2).wait()), (Ok(Some(11)), Ok(None)));
    let [late] = instances(&server, &db);
    assert_eq!(late.load(&1).wait(), Ok(Some(10)), "what is pending is not shared");

    writer.flush().wait().unwrap();
    assert_eq!(writer.get(&1), None, "another instance's flush may have come after");
    catch_up(&writer, &reader);
    assert_eq!(reader.load_many(&[1, 2]).wait(), Ok(vec![Some(11), None]));
}

#[test]
fn rows_around_a_bad_one_reach_the_fleet_and_an_outage_loses_none() {
    let (server, db) = (Server::start(), Db::with_rows((0..20).map(|key| (key, 0))));
    let builder = builder(&db).write_behind(Rows(db.clone()), db.on_lost()).fleet(server.tier());
    let (writer, [reader]) = (builder.flush_after(AGES).build().unwrap(), instances(&server, &db));
    let keys: Vec<_> = (0..20).collect();
    reader.load_many(&keys).wait().unwrap();
    db.fail_writes();
    keys.iter().for_each(|&key| writer.write(key, 1).wait().unwrap());
    assert_eq!((writer.flush().wait(), writer.pending_writes()), (Err(failed()), 20));

    db.hook(|_| Ok(()));
    assert_eq!(writer.flush().wait(), Ok(()));
    db.refuse(|key| key == 5);
    keys.iter().for_each(|&key| writer.write(key, 2).wait().unwrap());
    assert!(matches!(writer.flush().wait(), Err(WriteError::Lost { writes: 1, .. })));
    catch_up(&writer, &reader);
    let rows = keys.iter().map(|&key| Some(if key == 5 { 1 } else { 2 })).collect();
    assert_eq!(reader.load_many(&keys).wait(), Ok(rows));
}

#[test]
fn a_change_that_the_fleet_was_not_told_of_is_reported_and_told_later() {
    let (server, db) = (Server::start(), Db::default());
    let (through, behind) = (through(&db, server.tier()), behind(&db, server.tier()));
    let [reader] = instances(&server, &db);
    eventually(|| through.check_fleet().wait().and(behind.check_fleet().wait()).is_ok());
    reader.insert(1, 10);
    reader.insert(2, 20);
    server.run::<()>("ACL SETUSER default -publish");

    assert!(matches!(through.write(1, 11).wait(), Err(WriteError::Unannounced(_))));
    behind.write(2, 21).wait().unwrap();
    assert!(matches!(behind.flush().wait(), Err(WriteError::Unannounced(_))));
    assert_eq!((db.rows(), db.losses(), reader.len()), ([(1, 11), (2, 21)].into(), vec![], 2));

    server.run::<()>("ACL SETUSER default +publish");
    eventually(|| reader.is_empty());
    assert_eq!(behind.close().wait(), Ok(()));
}
