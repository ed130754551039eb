//! The list of commands: parses the command line and runs the one that it names.

use super::console::Console;
use super::exit::Exit;
use super::global::Global;
use super::{
    batch, completions, control, dashboard, dispatch, doctor, failed, history, inspect, laravel_models, list, make_job,
    migrate, monitor, overview, supervise, work,
};
use crate::core::project::Project;
use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

/// An artisan-style job queue. A job carries a claim tag for a database row, and gets the row as it is when it runs.
#[derive(Parser)]
#[command(name = "claimtag", version, after_help = "Example:\n  claimtag make:job ShipOrder --model order:Order")]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Option<Command>,
}

/// Deferred, since building every command's flags would take longer than most commands do.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    Completions(completions::Completions),
    Dispatch(dispatch::Dispatch),
    Migrate(migrate::Migrate),
    #[command(name = "batch:cancel")]
    BatchCancel(batch::Cancel),
    #[command(name = "batch:list")]
    BatchList(batch::List),
    #[command(name = "batch:show")]
    BatchShow(batch::Show),
    #[command(name = "batch:wait")]
    BatchWait(batch::Wait),
    #[command(name = "laravel:models")]
    LaravelModels(laravel_models::LaravelModels),
    #[command(name = "make:job")]
    MakeJob(make_job::MakeJob),
    #[command(name = "payload:inspect")]
    Inspect(inspect::Inspect),
    #[command(name = "queue:cancel")]
    Cancel(control::Cancel),
    #[command(name = "queue:clear")]
    Clear(list::Clear),
    #[command(name = "queue:doctor")]
    Doctor(doctor::Doctor),
    #[command(name = "queue:dashboard")]
    Dashboard(dashboard::Dashboard),
    #[command(name = "queue:failed")]
    Failed(failed::Failed),
    #[command(name = "queue:flush")]
    Flush(failed::Flush),
    #[command(name = "queue:forget")]
    Forget(failed::Forget),
    #[command(name = "queue:history")]
    History(history::History),
    #[command(name = "queue:list")]
    List(list::List),
    #[command(name = "queue:monitor")]
    Monitor(monitor::Monitor),
    #[command(name = "queue:pause")]
    Pause(control::Pause),
    #[command(name = "queue:prune-batches")]
    PruneBatches(batch::Prune),
    #[command(name = "queue:prune-failed")]
    PruneFailed(failed::Prune),
    #[command(name = "queue:restart")]
    Restart(control::Restart),
    #[command(name = "queue:resume", alias = "queue:continue")]
    Resume(control::Resume),
    #[command(name = "queue:retry")]
    Retry(failed::Retry),
    #[command(name = "queue:retry-batch")]
    RetryBatch(batch::Retry),
    #[command(name = "queue:supervise")]
    Supervise(supervise::Supervise),
    #[command(name = "queue:work")]
    Work(work::Work),
}

/// The whole command line, with every command's description and flags in place.
pub fn described() -> clap::Command {
    let mut cli = Cli::command();
    cli.build();
    cli
}

/// With only the commands that the arguments name, since clap copies the global flags into each.
fn abridged() -> clap::Command {
    let (all, words) = (Command::augment_subcommands(clap::Command::new("")), Vec::from_iter(std::env::args_os()));
    let named = all.get_subcommands().filter(|command| words.iter().any(|word| word == command.get_name()));
    Global::augment_args(clap::Command::new("claimtag")).subcommands(named.cloned())
}

pub fn run() -> Result<Exit> {
    // Help, or a mistake, is worth the time to describe.
    let matches = abridged().try_get_matches().unwrap_or_else(|_| described().get_matches());
    let Cli { global, command } = Cli::from_arg_matches(&matches)?;
    let mut console = Console::new(&global);
    let project = || Project::find(global.directory.as_deref(), global.database.as_deref());
    let out = &mut console;
    let exit = match command {
        None => overview::run(&described(), out),
        Some(Command::Completions(command)) => command.run(described(), project, out),
        Some(Command::Dispatch(command)) => command.run(project()?, out),
        Some(Command::Migrate(command)) => command.run(&project()?, out),
        Some(Command::BatchCancel(command)) => command.run(&project()?, out),
        Some(Command::BatchList(command)) => command.run(&project()?, out),
        Some(Command::BatchShow(command)) => command.run(&project()?, out),
        Some(Command::BatchWait(command)) => command.run(&project()?, out),
        Some(Command::LaravelModels(command)) => command.run(project, out),
        Some(Command::MakeJob(command)) => command.run(project()?, out),
        Some(Command::Inspect(command)) => command.run(project()?, out),
        Some(Command::Cancel(command)) => command.run(&project()?, out),
        Some(Command::Clear(command)) => command.run(&project()?, out),
        Some(Command::Doctor(command)) => command.run(project()?, out),
        Some(Command::Dashboard(command)) => command.run(&project, out),
        Some(Command::Failed(command)) => command.run(&project()?, out),
        Some(Command::Flush(command)) => command.run(&project()?, out),
        Some(Command::Forget(command)) => command.run(&project()?, out),
        Some(Command::History(command)) => command.run(&project()?, out),
        Some(Command::List(command)) => command.run(&project()?, out),
        Some(Command::Monitor(command)) => command.run(&project()?, out),
        Some(Command::Pause(command)) => command.target.set_paused(true, &project()?, out),
        Some(Command::PruneBatches(command)) => command.run(&project()?, out),
        Some(Command::PruneFailed(command)) => command.run(&project()?, out),
        Some(Command::Restart(command)) => command.run(&project()?, out),
        Some(Command::Resume(command)) => command.target.set_paused(false, &project()?, out),
        Some(Command::Retry(command)) => command.run(&project()?, out),
        Some(Command::RetryBatch(command)) => command.run(&project()?, out),
        Some(Command::Supervise(command)) => command.run(&project()?, out),
        Some(Command::Work(command)) => command.run(&project()?, out).inspect(|_| out.note_change()),
    };
    console.finish(exit)
}
