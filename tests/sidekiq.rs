//! `sidekiq`, on a real Redis. Ruby's Sidekiq pushes the jobs and reads the results.

use std::process::Command;

use tempfile::TempDir;

use crate::support::*;

const PURGE: &str = "purges: {stale: {table: children, where: id > 10}}\n";

struct Redis {
    server: Process,
    directory: TempDir,
}

impl Redis {
    fn start() -> Self {
        let directory = TempDir::new().unwrap();
        Self { server: Self::serve(&directory), directory }
    }

    fn serve(directory: &TempDir) -> Process {
        let mut command = Command::new("redis-server");
        command.args(["--port", "0", "--save", "", "--requirepass", PASSWORD, "--unixsocket"]);
        let socket = directory.path().join("socket");
        let server = Process::start(command.arg(&socket).current_dir(directory));
        wait_until("Redis listens", || std::os::unix::net::UnixStream::connect(&socket).is_ok());
        server
    }

    fn restart(self) -> Self {
        drop(self.server);
        Self { server: Self::serve(&self.directory), directory: self.directory }
    }

    fn url(&self) -> String {
        format!("redis+unix://{}/socket?pass={PASSWORD}", self.directory.path().display())
    }

    fn worker(&self, cli: &Cli, flags: &str) -> Process {
        cli.spawn(&format!("sidekiq --redis {} {flags}", self.url()))
    }

    /// The value of Ruby `code`, which may call `push(class, *args, **options)`.
    #[track_caller]
    fn ruby(&self, code: &str) -> String {
        let script = format!(
            "Sidekiq.configure_client {{ |c| c.redis = {{url: 'unix://{}/socket', password: '{PASSWORD}'}} }}
             def push(name, *args, **options)
               job = {{class: \"Pgsweep::#{{name}}\", queue: 'pgsweep', args: args, **options}}
               Sidekiq::Client.push(job.transform_keys(&:to_s))
             end
             print(({code}))",
            self.directory.path().display()
        );
        let output = Command::new("ruby").args(["-rsidekiq", "-rsidekiq/api", "-e", &script]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn wait_for(&self, condition: &str) {
        wait_until(condition, || self.ruby(condition) == "true");
    }
}

#[test]
fn one_crawl_job_sees_a_chain_of_links_through_and_shows_in_the_stats() {
    let children = format!("{CHILDREN} CREATE TABLE toys AS SELECT id, id AS child_id FROM children");
    let config = format!("{LINK}  toys: [{{table: children, column: child_id, on_delete: async_delete}}]");
    let (family, redis) = (Family::apart(PARENTS, &children, &config), Redis::start());
    family.parent.run("DELETE FROM parents WHERE id < 3");
    let workers = [redis.worker(&family, ""), redis.worker(&family, "")];
    redis.wait_for("Sidekiq::ProcessSet.new.map { |p| p['queues'] } == [['pgsweep']] * 2");
    assert_eq!(family.child.count("children"), 12);

    redis.ruby("push 'CrawlWorker'");
    wait_until("both links are done", || family.is_idle());
    assert_eq!((family.census(), family.child.ids("toys")), ("3:4".into(), "9 10 11 12".into()));
    redis.wait_for("s = Sidekiq::Stats.new; s.processed >= 4 && s.failed == 0 && s.enqueued == 0");
    for worker in workers {
        assert!(!worker.terminate().exits(0).stderr.contains('\x1b'));
    }
    assert_eq!(redis.ruby("Sidekiq::ProcessSet.new.size"), "0");
}

#[test]
fn a_purge_job_runs_its_purge_also_when_scheduled_or_repeated() {
    let (family, redis) = (Family::together(PARENTS, CHILDREN, PURGE), Redis::start());
    let _worker = redis.worker(&family, "--queue chores");
    redis.ruby(
        "push 'Other', queue: 'mail', at: Time.now.to_f + 0.1
         2.times { push 'PurgeWorker', 'stale', queue: 'chores', at: Time.now.to_f + 0.2 }",
    );
    wait_until("the purge has run", || family.total("jobs_done") > 0);
    assert_eq!(family.census(), "1:4 2:4 3:2");
    assert_eq!(redis.ruby("Sidekiq::ScheduledSet.new.map(&:queue).uniq - ['chores']"), r#"["mail"]"#);
}

#[test]
fn a_bad_job_fails_alone() {
    let (family, redis) = (Family::together(PARENTS, CHILDREN, PURGE), Redis::start());
    let worker = redis.worker(&family, "");
    redis.ruby(
        "Sidekiq.redis { |r| r.lpush('queue:pgsweep', 'not JSON') }
         push 'NopeWorker'; push 'CrawlWorker', 1; push 'PurgeWorker'; push 'PurgeWorker', 7; push 'PurgeWorker', 'stail'",
    );
    redis.wait_for("Sidekiq::Stats.new.failed >= 5 && Sidekiq::RetrySet.new.size == 5");
    let errors = redis.ruby("Sidekiq::RetrySet.new.map { |job| job['error_message'] }.join");
    assert_mentions(&errors, &["NopeWorker", "takes no arguments", "the name of a purge", "no purge named stail"]);
    assert_eq!(family.child.count("children"), 12);
    redis.ruby("push 'PurgeWorker', 'stale'");
    family.child.wait_until_empty("children WHERE id > 10");
    worker.terminate().exits(0);
}

#[test]
fn a_pause_holds_and_the_jobs_die_down() {
    let (family, redis) = (Family::usual(), Redis::start());
    family.delete_parent(1);
    family.ok("pause --stage delete");
    let _worker = redis.worker(&family, "--delete-jobs 1");
    redis.ruby("push 'CrawlWorker'");
    redis.wait_for("s = Sidekiq::Stats.new; s.processed >= 2 && s.enqueued == 0");
    assert_eq!((family.child.count("children"), family.total("staged_rows")), (12, 4));
    family.ok("resume");
    redis.ruby("push 'CrawlWorker'");
    family.child.wait_until_empty("children WHERE parent_id = 1");
}

#[test]
fn braked_jobs_end_on_time_and_are_followed_up_until_the_brake_lifts() {
    let config = format!("{LINK}throttle: {{query: SELECT wait FROM brake}}");
    let family = Family::together(&format!("{PARENTS} CREATE TABLE brake AS SELECT true AS wait"), CHILDREN, &config);
    let redis = Redis::start();
    family.delete_parent(1);
    let _worker = redis.worker(&family, "--job-time 200ms");
    redis.ruby("push 'CrawlWorker'");
    redis.wait_for("Sidekiq::Stats.new.processed >= 4");
    assert_eq!(family.child.count("children"), 12);
    family.parent.run("UPDATE brake SET wait = false");
    family.child.wait_until_empty("children WHERE parent_id = 1");
}

#[test]
fn losing_redis_and_its_jobs_loses_no_work() {
    let (family, redis) = (Family::usual(), Redis::start());
    family.delete_parent(1);
    family.stage();
    let worker = redis.worker(&family, "");
    redis.wait_for("Sidekiq::ProcessSet.new.size == 1");
    let redis = redis.restart();
    redis.ruby("push 'CrawlWorker'");
    wait_until("the link is done", || family.is_idle());
    assert_eq!(family.census(), "2:4 3:4");
    worker.terminate().exits(0);
}

/// Every finished process is also searched for the password.
#[test]
fn a_bad_start_names_its_cause_and_never_the_password() {
    let (family, redis) = (Family::usual(), Redis::start());
    family.run(&format!("sidekiq --redis {}x", redis.url())).exits(1).says(&["cannot use Redis"]);
    family.run(&format!("sidekiq --redis {}", redis.url().replace("socket?", "none?"))).exits(1).says(&["Redis"]);
    family.run(&format!("sidekiq --redis :{PASSWORD}@")).exits(2).says(&["redis://"]);
    redis.worker(&family, "--job-time 0").finish().exits(2).says(&["--job-time"]);
    Process::start(family.command(["sidekiq", "--help"]).env("REDIS_URL", redis.url())).finish().exits(0);
    family.ok("uninstall");
    redis.worker(&family, "").finish().exits(2).says(&["install"]);
}

#[test]
fn a_slow_pace_keeps_only_one_job_waiting() {
    let paced = "purges: {slow: {table: children, where: id > 8, batch_size: 1, interval: 1h}}";
    let (family, redis) = (Family::together(PARENTS, CHILDREN, &format!("{LINK}{paced}")), Redis::start());
    let _worker = redis.worker(&family, "--job-time 1h --delete-jobs 3");
    redis.ruby("push('PurgeWorker', 'slow')");
    family.child.wait_for("(SELECT count(*) = 11 FROM children)");
    redis.wait_for("Sidekiq::Stats.new.processed >= 3");
    family.delete_parent(1);
    redis.ruby("push('CrawlWorker')");
    family.child.wait_until_empty("children WHERE parent_id = 1");
}
