//! `lab chaos`: rollouts with reboots on real hosts, under a seeded stream of faults, and a judge of what came of it.
//!
//! The seed fixes the faults and their order. It cannot fix how they fall among the cluster's own events.

mod evidence;
mod faults;
pub mod harm;
mod judge;
mod sabotage;
mod scene;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use nodewright_integration::Lab;

use self::evidence::Recorder;
use self::faults::Chaos;
use self::scene::Fault;

/// Faults come in bursts, and a rollout gets on between them.
const BURST: usize = 10;
const CALM: Duration = Duration::from_secs(6);

pub fn run(lab: &Lab, seed: u64, faults: usize) -> Result<()> {
    scene::prepare(lab)?;
    let (recorder, mut rng) = (Recorder::start(lab), Rng::with_seed(seed));
    let (mut chaos, mut struck) = (Chaos::new(lab), BTreeMap::<Fault, usize>::new());
    let mut count = 0;
    while count < faults {
        let (fault, host, lasts) = Fault::draw(&mut rng);
        if chaos.strike(fault, host, lasts) {
            count += 1;
            *struck.entry(fault).or_default() += 1;
            eprintln!("{:.1} {count:>5} {fault:?} {host}", jiff::Timestamp::now());
            chaos.pass(if count % BURST == 0 {
                CALM
            } else {
                Duration::from_millis(rng.u64(..600))
            });
        }
    }
    let mut evidence = chaos.end();
    evidence.conclude(lab, recorder);

    println!("seed {seed}: {count} faults {struck:?}");
    println!("{}", evidence.summary());
    let violations = judge::judge(&evidence);
    violations
        .iter()
        .for_each(|violation| println!("{violation}"));
    ensure!(
        violations.is_empty(),
        "{} violations, in this state:\n{}",
        violations.len(),
        lab.dump()
    );
    println!("no violation");
    Ok(())
}

/// Fails unless every rule finds its breach.
pub fn run_sabotaged(lab: &Lab) -> Result<()> {
    scene::prepare(lab)?;
    let recorder = Recorder::start(lab);
    let mut evidence = Chaos::new(lab).end();
    sabotage::break_every_promise(lab, &mut evidence);
    evidence.conclude(lab, recorder);
    let mut violations = judge::judge(&evidence);
    violations.extend(harm::sabotaged(lab));
    violations
        .iter()
        .for_each(|violation| println!("{violation}"));
    let silent: Vec<&str> = judge::promises()
        .chain(harm::PROMISES)
        .filter(|name| !violations.iter().any(|it| it.starts_with(name)))
        .collect();
    ensure!(
        silent.is_empty(),
        "these rules found nothing: {}",
        silent.join("; ")
    );
    println!("every rule has fired");
    Ok(())
}
