//! Which servers a host takes, and what it says of the others.

use std::{fs, process::Command};

use super::{expect_applied, numbered, world};
use crate::support::{
    Host, Ran, Redis, repository,
    services::{Server, free_port},
};

#[test]
fn tls_and_a_secret_password_work_and_no_message_holds_the_password() {
    let world = world(1);
    let (redis, port) = (world.redis(), free_port());
    world.send(numbered(1..=2));
    Ran::of(Command::new(repository("tests/services/certificates")).arg(world.path(""))).ok();
    let [certificate, key] =
        ["server.crt", "server.key"].map(|it| world.path(it).display().to_string());
    redis.run(&format!(
        "CONFIG SET tls-cert-file {certificate} tls-key-file {key} tls-auth-clients no"
    ));
    redis.run(&format!("CONFIG SET tls-port {port}"));
    // These are the rights that the manual lists.
    let manual = fs::read_to_string(repository("docs/guides/redis-streams.md")).unwrap();
    let rights = manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    redis.run(&rights.replace("PASSWORD", "s3cr@t/").replace("orders", &world.name));
    fs::write(world.path("password"), "s3cr@t/\n").unwrap();
    world.configure("redis_password.file = 'password'\nstartup_timeout = '1s'");
    let run = |authority: &str, flags: &[&str]| {
        let mut command = world.command(&[&["run"], flags].concat());
        command.env("SEMEL_REDIS", format!("rediss://semel@127.0.0.1:{port}"));
        command.env("SSL_CERT_FILE", world.path(authority));
        command
    };
    let refusals = [
        Ran::of(&mut run("other-ca.crt", &[])).fails(1, &["certificate", "SSL_CERT_FILE"]),
        Ran::of(&mut run("ca.crt", &["--set", "redis_password=s3cr"]))
            .fails(1, &["Check `redis_password`"]),
        Ran::of(&mut run("ca.crt", &["--set", "redis=redis://u:s3cr@t/@h:x"]))
            .fails(2, &["no valid URL"]),
        Ran::of(&mut run("ca.crt", &["--set", "redis=s3cr:6379"]))
            .fails(2, &["must start with redis://"]),
    ];
    let host = Host::spawn(&mut run("ca.crt", &["--set", "startup_timeout=1m"]));
    expect_applied(&world, 1..=2);
    world.drain();
    let log = host.stop();
    assert!(
        log.contains("asks no Sentinel and supports no Cluster") && !log.contains("waits"),
        "{log}"
    );
    assert!(
        refusals.into_iter().map(|ran| ran.stderr).chain([log]).all(|text| !text.contains("s3cr"))
    );
}

#[test]
fn cluster_sentinel_replica_and_patterns_are_refused_with_advice() {
    let world = world(1);
    let mut sentinel = Server::new("redis");
    sentinel
        .variables
        .extend([("REDIS_CONFIG", "".into()), ("REDIS_OPTIONS", "--sentinel".into())]);
    let servers = [
        (
            Redis::with(&format!("cluster-enabled yes\ncluster-port {}", free_port())),
            "part of a Cluster",
        ),
        (Redis { server: sentinel.started() }, "is a Sentinel"),
        (
            Redis::with(&format!("replicaof 127.0.0.1 {}", world.redis().server.ports[0])),
            "it is a replica",
        ),
    ];
    for (server, advice) in servers {
        let url = format!("redis={}", server.url());
        world.run(&["run", "--set", &url, "--set", "startup_timeout=2s"]).fails(1, &[advice]);
    }
    let pattern = format!("groups.{}.topics=['orders:*']", world.name);
    world
        .run(&["verify", "--group", &world.name, "--set", &pattern])
        .fails(2, &["takes no patterns"]);
}
