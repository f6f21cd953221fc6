//! Every `sslmode`, against a server with a private CA.

use crate::support::*;

const CERTIFICATES: &str = "
# The two share a name, so only the signature tells them apart.
for ca in ca stranger; do
  openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=authority -keyout $ca.key -out $ca.crt
done
issue() {
  name=$1 subject=$2; shift 2
  openssl req -newkey rsa:2048 -nodes -subj /CN=$subject -keyout $name.key |
    openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -out $name.crt \"$@\"
}
echo subjectAltName=DNS:db.test > names
issue server server -extfile names
issue plain db.test
issue client app
chmod 600 *.key";

#[test]
fn each_mode_verifies_what_libpq_does() {
    let cluster = Cluster::start(&[("listen_addresses", "127.0.0.1")]);
    let (db, server) = (cluster.database(""), cluster.server());
    db.run(&format!("GRANT CREATE ON DATABASE {} TO PUBLIC", db.name()));
    succeed(server.command("/bin/sh").args(["-ec", CERTIFICATES]));
    let (home, port) = (server.directory().display(), server.port());
    let rules = "local all all trust\nhostssl all owner all scram-sha-256\nhostssl all app all cert\n\
                 hostnossl all sweeper all scram-sha-256\n";
    std::fs::write(server.data_directory().join("pg_hba.conf"), rules).unwrap();
    let serve = |name: &str, newest: &str| {
        let settings = format!(
            "ssl = on\nssl_ca_file = '{home}/ca.crt'\nssl_cert_file = '{home}/{name}.crt'\n\
             ssl_key_file = '{home}/{name}.key'\nssl_max_protocol_version = '{newest}'\n"
        );
        std::fs::write(server.data_directory().join("postgresql.auto.conf"), settings).unwrap();
        server.restart().unwrap();
    };
    let cli = Cli::new(&db, "");
    let mut wrong = Vec::new();
    // psql is the oracle: both must connect, or neither.
    let mut expect = |scene: &str, options: &str, cause: Option<&str>| {
        let options = options.replace('~', &home.to_string());
        let url = format!(
            "hostaddr=127.0.0.1 host=db.test port={port} dbname={} user=owner password={PASSWORD} {options}",
            db.name()
        );
        let psql = server.command("psql").args([&url, "-Xc", ""]).env("HOME", home.to_string()).output().unwrap();
        assert_eq!(psql.status.success(), cause.is_none(), "{scene} {options}: {psql:?}");
        cli.configure(&format!("databases: {{shop: '{url}'}}"));
        let output = cli.run("check");
        let names = |cause| {
            output.text().lines().count() == 1
                && ["database shop", cause].iter().all(|word| output.stderr.contains(word))
        };
        if !cause.map_or(output.code == Some(0), |cause| output.code == Some(1) && names(cause)) {
            wrong.push(format!("{scene} {options}: {output}"));
        }
    };
    // `plain` is what the PostgreSQL manual's recipe makes: no extensions, and its name in the CN.
    for (name, newest) in [("server", "TLSv1.3"), ("plain", "TLSv1.3"), ("plain", "TLSv1.2")] {
        serve(name, newest);
        for (options, cause) in [
            ("sslmode=disable", Some("no encryption")),
            ("sslmode=allow", None),
            ("sslmode=prefer", None),
            ("sslmode=prefer user=sweeper", None),
            ("sslmode=require channel_binding=require", None),
            ("sslmode=require user=sweeper", Some("pg_hba.conf")),
            ("sslmode=require sslrootcert=~/stranger.crt", Some("certificate")),
            ("sslmode=verify-ca sslrootcert=system", Some("verify-full")),
            ("sslmode=allow password=wrong", Some("password authentication failed")),
            ("sslmode=verify-ca", Some("sslrootcert")),
            ("sslmode=verify-ca sslrootcert=~/ca.crt host=other.test", None),
            ("sslmode=verify-ca sslrootcert=~/stranger.crt", Some("certificate")),
            ("sslmode=verify-full sslrootcert=~/ca.crt", None),
            ("sslmode=verify-full sslrootcert=~/ca.crt host=other.test", Some("name")),
            ("sslmode=verify-full sslrootcert=~/missing.crt", Some("missing.crt")),
            ("sslmode=require user=app sslcert=~/client.crt sslkey=~/client.key", None),
            ("sslmode=require user=app sslcert=~/client.crt sslkey=~/server.key", Some("sslkey")),
            ("sslmode=require user=app", Some("certificate")),
            ("sslmode=require sslcert=~/missing.crt", None),
        ] {
            expect(&format!("{name} {newest}"), options, cause);
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
