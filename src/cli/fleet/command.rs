//! `fleet`.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, Subcommand};
use jiff::Timestamp;

use super::{file::Fleet, status, views};
use crate::{
    api::fleet::describe_release,
    base::time::duration,
    cli::{
        Failure,
        connection::is_transient,
        files,
        output::{self, Format},
        refused, report,
        tuning::command::{NewLevels, Wait},
    },
    client::{
        dial::DaemonChannel,
        fleet::locations::{self, Locations},
        proto::wire::{self, FleetReply, fleet_client::FleetClient},
    },
    fleet::command::{self, ReleaseAction, ReleaseCommand},
    record::fleet::{LEVELS_RELEASE_NAME, LocationAccess, ReleaseGoal},
};

const POLL: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(in crate::cli) struct FleetSubcommand {
    #[command(subcommand)]
    action: Action,
    /// The file that lists the locations
    #[arg(long, global = true, env = "LEASEHOLD_FLEET", value_name = "FILE", default_value = "fleet.yaml")]
    fleet: PathBuf,
    /// The output format
    #[arg(short, long, global = true, value_enum, default_value_t)]
    output: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Show each application's versions, locations, listeners, traffic and schedule
    Status,
    /// Show what each location has, and the sum
    Capacity,
    /// Take a version of an application through the locations in waves
    Deploy {
        /// An SDL or a manifest; `-` reads stdin
        file: PathBuf,
        /// The application
        #[arg(long, value_name = "NAME")]
        app: String,
        #[command(flatten)]
        pace: Pace,
    },
    /// Take commit levels through the locations in waves
    Tune {
        #[command(flatten)]
        levels: NewLevels,
        #[command(flatten)]
        pace: Pace,
    },
    /// Hold every location where it is
    Pause(Named),
    /// Go on after a pause, or try again after a halt
    Resume(Followed),
    /// Go back to the previous version everywhere, also after the waves are done
    Abort(Followed),
    /// Close an application everywhere, with its volumes, for good
    Kill {
        /// The application
        name: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        waiting: Wait,
    },
}

#[derive(Args)]
struct Pace {
    /// The time for all waves, if every location keeps up
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    over: Duration,
    /// Print the waves and the timeline, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    waiting: Wait,
}

#[derive(Args)]
struct Named {
    /// An application, or commit-levels [default: the only release under way]
    name: Option<String>,
}

#[derive(Args)]
struct Followed {
    #[command(flatten)]
    release: Named,
    #[command(flatten)]
    waiting: Wait,
}

fn warn(warnings: &[String]) {
    for warning in warnings {
        output::note(format_args!("warning: {warning}"));
    }
}

fn load(path: &Path) -> Result<Fleet, Failure> {
    let bytes = files::read(path).map_err(|failure| refused(format!("{failure}; name the fleet file with --fleet")))?;
    let (name, absolute) = (files::name(path), std::path::absolute(path).map_err(refused)?);
    let (fleet, warnings) = Fleet::parse(&bytes, absolute.parent().unwrap_or(&absolute))
        .map_err(|refusal| report::refuse(&name, &refusal))?;
    report::show(&name, &warnings);
    Ok(fleet)
}

fn confirm(name: &str, fleet: &Fleet) -> Result<(), Failure> {
    let loss = format!(
        "closes {name} in {} locations, with its volumes, and the name cannot be used again",
        fleet.entries.len()
    );
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        output::note(format_args!("This {loss}. Type its name to go on:"));
        io::stdin().read_line(&mut answer)?;
    }
    if answer.trim() == name {
        Ok(())
    } else {
        Err(refused(format!("nothing was done: a kill {loss}; confirm it with --yes")))
    }
}

struct Session {
    fleet: Fleet,
    format: Format,
}

impl FleetSubcommand {
    pub async fn run(self) -> Result<(), Failure> {
        let session = Session { fleet: load(&self.fleet)?, format: self.output };
        let repeated = session.fleet.repeated_servers();
        let is_dry = matches!(&self.action, Action::Deploy { pace, .. } | Action::Tune { pace, .. } if pace.dry_run);
        if !repeated.is_empty()
            && !is_dry
            && matches!(self.action, Action::Deploy { .. } | Action::Tune { .. } | Action::Capacity)
        {
            return Err(refused(repeated.join("\n")));
        }
        warn(&repeated);
        let (reply, waiting) = match self.action {
            Action::Status => {
                return output::either(self.output, &status::status(&session.fleet).await, views::status);
            }
            Action::Capacity => {
                return output::either(self.output, &status::capacity(&session.fleet).await, views::capacity);
            }
            Action::Deploy { file, app, pace } => {
                let goal = ReleaseGoal::Run { document: files::load(&file)?.source().into() };
                (session.submit(app, goal, &pace).await?, pace.waiting)
            }
            Action::Tune { levels, pace } => {
                let goal = ReleaseGoal::Levels { levels: levels.given(), allow_restarts: levels.allow_restarts };
                (session.submit(LEVELS_RELEASE_NAME.into(), goal, &pace).await?, pace.waiting)
            }
            Action::Pause(named) => {
                (session.driver().await?.pause(session.order(named.name)).await?.into_inner(), Wait::default())
            }
            Action::Resume(it) => {
                (session.driver().await?.resume(session.order(it.release.name)).await?.into_inner(), it.waiting)
            }
            Action::Abort(it) => {
                (session.driver().await?.abort(session.order(it.release.name)).await?.into_inner(), it.waiting)
            }
            Action::Kill { name, yes, waiting } => {
                if !yes {
                    confirm(&name, &session.fleet)?;
                }
                (session.driver().await?.kill(session.order(Some(name))).await?.into_inner(), waiting)
            }
        };
        warn(&reply.warnings);
        if is_dry || !reply.changed {
            output::note(if is_dry {
                "This is a dry run, so nothing was changed."
            } else {
                "It was like this already, so nothing was changed."
            });
        }
        session.follow(reply, &waiting).await
    }
}

impl Session {
    async fn driver(&self) -> Result<FleetClient<DaemonChannel>, Failure> {
        let name = &self.fleet.driver;
        let entry = self
            .fleet
            .entries
            .iter()
            .find(|entry| entry.name == *name)
            .ok_or_else(|| refused("the fleet has no location"))?;
        Ok(locations::dial(&entry.access)
            .await
            .map_err(|cause| refused(format!("{name} drives the fleet: {cause}")))?
            .fleet())
    }

    /// The driving daemon needs no address or credentials to reach itself.
    fn order(&self, name: Option<String>) -> wire::FleetOrder {
        let name = name.unwrap_or_default();
        let mut locations = self.fleet.locations(&name);
        locations
            .iter_mut()
            .filter(|it| it.name == self.fleet.driver)
            .for_each(|own| own.access = LocationAccess::default());
        wire::FleetOrder { name, locations: locations.into_iter().map(Into::into).collect() }
    }

    async fn submit(&self, name: String, goal: ReleaseGoal, pace: &Pace) -> Result<FleetReply, Failure> {
        let over_seconds = pace.over.as_secs().try_into().unwrap_or(u32::MAX);
        if pace.dry_run {
            let command = ReleaseCommand {
                request_id: String::new(),
                locations: self.fleet.locations(&name),
                name,
                verb: ReleaseAction::Submit { goal, over_seconds },
            };
            let (mut release, mut warnings) = command::decide(&command, None, Timestamp::now()).map_err(refused)?;
            warnings.extend(Locations::default().dry_run(&release).await.map_err(refused)?);
            // Only the driving daemon knows its number.
            release.versions.clear();
            let mut release = describe_release(&release, Timestamp::now());
            release.state = "Planned".into();
            release.waves.iter_mut().for_each(|wave| wave.state = "waiting".into());
            return Ok(FleetReply { release: Some(release), changed: false, warnings });
        }
        let wire::FleetOrder { name, locations } = self.order(Some(name));
        let mut submission =
            wire::FleetSubmission { name, locations, over_seconds, ..wire::FleetSubmission::default() };
        match goal {
            ReleaseGoal::Run { document } => submission.document = document,
            ReleaseGoal::Levels { levels, allow_restarts } => {
                (submission.levels, submission.allow_restarts) = (Some(levels.into()), allow_restarts);
            }
            ReleaseGoal::Killed => {}
        }
        Ok(self.driver().await?.submit(submission).await?.into_inner())
    }

    async fn follow(&self, mut reply: FleetReply, waiting: &Wait) -> Result<(), Failure> {
        let (first, release) = (reply.release.clone().unwrap_or_default(), reply.release.get_or_insert_default());
        let watch = async {
            let (mut shown, mut driver) = (String::new(), None);
            loop {
                if std::mem::replace(&mut shown, views::progress(release)) != shown {
                    output::note(&shown);
                }
                match release.state.as_str() {
                    _ if release.versions.last() != first.versions.last() => {
                        return Err(refused("a newer version has superseded it"));
                    }
                    "Halted" => {
                        return Err(refused(format!(
                            "it is halted at {}; `fleet resume` tries again, and `fleet abort` goes back",
                            release.reason
                        )));
                    }
                    "Done" => return Ok(()),
                    "Aborted" | "Deleted" if !release.reason.is_empty() => {
                        return Err(refused(format!(
                            "it could not be done at {}; mend that, and run it again",
                            release.reason
                        )));
                    }
                    "Aborted" if first.state.starts_with("Abort") => return Ok(()),
                    "Deleted" if first.state.starts_with("Delet") => return Ok(()),
                    "Aborted" | "Deleted" => return Err(refused("it was aborted or killed meanwhile")),
                    _ => tokio::time::sleep(POLL).await,
                }
                // The daemon may be restarting, and the waves go on without us.
                if driver.is_none() {
                    driver = self.driver().await.ok();
                }
                let Some(driver) = &mut driver else { continue };
                match driver.list(wire::FleetQuery {}).await {
                    Err(error) if is_transient(&error) => {}
                    listed => {
                        let found = listed?.into_inner().releases.into_iter().find(|it| it.name == first.name);
                        *release = found.ok_or_else(|| refused("its record is gone"))?;
                    }
                }
            }
        };
        let verdict = if waiting.wait {
            let late = || refused("not done in time; the daemon goes on, and `leasehold fleet status` shows it");
            tokio::time::timeout(waiting.timeout.unwrap_or(Duration::MAX), watch).await.unwrap_or_else(|_| Err(late()))
        } else {
            drop(watch);
            Ok(())
        };
        output::either(self.format, &reply, |reply| reply.release.iter().map(views::release).collect())?;
        verdict
    }
}
