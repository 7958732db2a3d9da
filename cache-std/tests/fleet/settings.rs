//! Settings, credentials and ways to connect.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cache_std::{Cache, RedisTier};
use test_support::Flavour::Blocking;
use test_support::eventually;
use test_support::origin::Origin;

use crate::rig::{InFleet, JoinFleet, builder, catch_up, join, queries};
use crate::server::{AGES, Server, patient};

fn assert_works(tier: &RedisTier) {
    let db = Origin::with_rows([(1, 10)]);
    let [a, b] = [(); 2].map(|()| join(builder(Blocking, &db), tier.clone()));
    a.invalidate_all().unwrap();
    catch_up(&a, &b);
    assert_eq!((a.load(&1), b.load(&1), queries(&db)), (Ok(Some(10)), Ok(Some(10)), 1));
    assert_eq!(a.invalidate_tag("tens:1"), Ok(1));
    catch_up(&a, &b);
    assert_eq!((b.load(&1), queries(&db)), (Ok(Some(10)), 1));
}

#[test]
fn settings_that_make_no_sense_are_named() {
    let (server, db) = (Server::stopped(), Origin::empty());
    let tier = || server.tier();
    for (setting, tier) in [
        ("url", RedisTier::new("", "t")),
        ("url", RedisTier::new(server.url().replace("redis", "http"), "t")),
        ("url", RedisTier::new(server.url() + "/first", "t")),
        ("url", RedisTier::cluster([""; 0], "t")),
        ("url", RedisTier::sentinel([server.url(), "x".to_owned()], "main", "t")),
        ("namespace", RedisTier::new(server.url(), "")),
        ("namespace", RedisTier::new(server.url(), "a}:value:")),
        ("timeout", tier().timeout(Duration::ZERO)),
        ("lease", tier().lease(Duration::MAX)),
        ("heartbeat", tier().heartbeat(Duration::ZERO)),
        ("outage_ttl", tier().outage_ttl(Duration::ZERO)),
    ] {
        assert_eq!(builder(Blocking, &db).fleet(tier).build().unwrap_err().setting(), setting);
    }
    let plain = || Cache::builder().max_entries(1);
    for endless in
        [plain(), plain().expire_after_access(AGES), plain().expire_after_write(Duration::MAX)]
    {
        let error = endless.load_with(db.clone()).fleet(tier()).build().unwrap_err();
        assert!(error.to_string().contains("expire_after_write"), "{error}");
    }
    assert_eq!(plain().fleet(None).build().unwrap_err().setting(), "fleet");
}

#[test]
fn a_lifetime_of_centuries_is_stored() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    let cache =
        join(builder(Blocking, &db).expire_after_write(500 * test_support::YEAR), server.tier());
    assert_eq!(
        (cache.load(&1), server.count("value"), cache.invalidate_tag("x")),
        (Ok(Some(10)), 1, Ok(0))
    );
}

#[test]
fn a_user_with_only_the_documented_rights_will_do() {
    let server = Server::start();
    let commands = "+ping +info +select +subscribe +publish +evalsha +script|load +time +get +set +del \
        +unlink +exists +type +pttl +pexpire +zadd +zrem +zscore +zrange +zcard";
    server.run::<()>(&format!("ACL SETUSER cache on >s3cret ~{{t}}:* &{{t}}:* {commands}"));
    let tier = patient(server.url().replace("//", "//cache:s3cret@") + "/2");
    assert_works(&tier);
    server.run::<()>("ACL SETUSER cache -info");
    assert_works(&tier);
}

#[test]
fn a_wrong_password_is_reported_and_never_shown() {
    let (server, db) = (Server::start(), Origin::with_rows([(1, 10)]));
    server.run::<()>("ACL SETUSER cache on >right +@all");
    let tier = patient(server.url().replace("//", "//cache:s3cret@"));
    let settings = builder(Blocking, &db).fleet(tier.clone());
    let mut shown = format!("{tier:?} {settings:?}");
    let cache = settings.build().unwrap();
    assert_eq!(cache.load(&1), Ok(Some(10)));
    let error = cache.check_fleet().unwrap_err();
    assert!(error.to_string().contains("password"), "{error}");

    let unparsed = RedisTier::new(server.url().replace("//", "//:s3cret@") + "/first", "t");
    shown += &format!("{cache:?} {error:?} {unparsed:?}");
    shown += &format!("{:?}", builder(Blocking, &db).fleet(unparsed).build().unwrap_err());
    assert!(shown.contains("127.0.0.1") && !shown.contains("s3cret"), "{shown}");
}

#[test]
fn a_unix_socket_and_resp3_work() {
    let server = Server::start();
    assert_works(&patient(format!("redis+unix://{}", server.socket().display())));
    assert_works(&patient(server.url() + "/?protocol=resp3"));
}

#[test]
fn credentials_are_fetched_for_each_connection_and_never_shown() {
    let (server, db) = (Server::start(), Origin::empty());
    let secret = Arc::new(Mutex::new(Err("the vault is sealed")));
    let vault = Arc::clone(&secret);
    let tier = server.tier().credentials(move || {
        Ok(("cache".to_owned(), (*vault.lock().unwrap()).map(str::to_owned)?))
    });
    let cache = builder(Blocking, &db).fleet(tier).build().unwrap();
    assert!(cache.check_fleet().unwrap_err().to_string().contains("the vault is sealed"));

    for password in ["s3cret-1", "s3cret-2"] {
        server.run::<()>(&format!("ACL SETUSER cache on resetpass >{password} ~* &* +@all"));
        server.run::<()>("CLIENT KILL USER cache");
        let error = cache.check_fleet().unwrap_err().to_string();
        assert!(!error.contains("s3cret"), "{error}");
        *secret.lock().unwrap() = Ok(password);
        eventually(|| cache.check_fleet().is_ok());
    }
}

#[cfg(not(feature = "redis-tls"))]
#[test]
fn tls_names_its_feature() {
    let tier = patient(Server::stopped().url().replace("redis", "rediss"));
    let error = builder(Blocking, &Origin::empty()).fleet(tier).build().unwrap_err();
    assert!(error.to_string().contains("redis-tls"), "{error}");
}

#[cfg(feature = "redis-tls")]
#[test]
fn tls_works_with_a_trusted_certificate_and_no_other() {
    let (mut server, db) = (Server::stopped(), Origin::empty());
    let [trusted, other] = ["trusted", "other"].map(|name| {
        let request = format!(
            "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -days 2 \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
             -keyout {name}.key -out {name}.pem"
        );
        let mut openssl = std::process::Command::new("openssl");
        let made = openssl.args(request.split(' ')).current_dir(&server.folder).output();
        assert!(made.expect("this test needs `openssl` on the PATH").status.success());
        std::fs::read(server.folder.join(format!("{name}.pem"))).unwrap()
    });
    let port = test_support::redis::free_port().unwrap();
    let options = format!(
        "--tls-port {port} --tls-cert-file trusted.pem --tls-key-file trusted.key --tls-auth-clients no"
    );
    server.restart(&options);
    let tier = patient(format!("rediss://127.0.0.1:{port}"));

    assert_works(&tier.clone().root_certificates(trusted.clone()));
    let doubter = builder(Blocking, &db)
        .fleet(tier.clone().root_certificates(other.clone()))
        .build()
        .unwrap();
    assert!(doubter.check_fleet().unwrap_err().to_string().contains("certificate"));

    server.restart("--tls-ca-cert-file other.pem --tls-auth-clients yes");
    let (trusting, key) =
        (tier.clone().root_certificates(trusted.clone()), server.folder.join("other.key"));
    assert_works(&trusting.clone().client_certificate(other.clone(), std::fs::read(key).unwrap()));
    assert!(builder(Blocking, &db).fleet(trusting.clone()).build().unwrap().check_fleet().is_err());
    let keyless =
        builder(Blocking, &db).fleet(trusting.client_certificate(other, "no PEM")).build();
    assert_eq!(keyless.unwrap_err().setting(), "client_certificate");
    for bad in [tier.root_certificates("no PEM"), server.tier().root_certificates(trusted)] {
        assert_eq!(
            builder(Blocking, &db).fleet(bad).build().unwrap_err().setting(),
            "root_certificates"
        );
    }
}
