//! Determines the kind of a task from its JSON, and runs it.
//!
//! Task JSON has no field for the kind. A standalone task has the builder type `NoCallsConfig`, and its
//! `resultHandler` holds the kind's type name and config. Every other task is a map task.

use blockx_common::{
    Error, Result,
    outcome::FailureCode::{BuilderNotFound, PluginFailed, PluginNotFound},
    task::{Lane, NO_CALLS_BUILDER, Plugin},
};

use super::{
    STANDALONE_TASKS,
    map::{MapTask, run_map_task},
    standalone::RunStandaloneTask,
};
use crate::{
    attempt::{Attempt, AttemptError, TaskOutput, WithFailureCode},
    builders::{BUILDERS, BuildInputs},
    registry::Registry,
    writers::{OpenWriter, WRITERS},
};

/// What a `resultHandler.type` refers to.
#[derive(Clone, Copy)]
enum ResultHandler {
    Writer(OpenWriter),
    StandaloneTask(RunStandaloneTask),
}

/// The kind of one task, with the implementations that its type names refer to.
enum TaskKind<'a> {
    Map(MapTask<'a>),
    Standalone(RunStandaloneTask, &'a Plugin),
}

/// The builders, writers and task kinds of a worker's profile.
pub struct TaskDispatcher {
    builders: Registry<BuildInputs>,
    result_handlers: Registry<ResultHandler>,
}

impl TaskDispatcher {
    /// Creates the dispatcher of a worker that serves `lanes`.
    pub fn new(lanes: &[Lane]) -> Result<Self> {
        let writers = WRITERS.iter().map(|writer| writer.map(ResultHandler::Writer));
        let standalone_tasks = STANDALONE_TASKS.iter().map(|task| task.map(ResultHandler::StandaloneTask));
        Ok(Self {
            builders: Registry::new(BUILDERS.iter().copied(), lanes)?,
            result_handlers: Registry::new(writers.chain(standalone_tasks), lanes)?,
        })
    }

    /// Runs the task of `attempt` and returns the output to commit.
    pub fn run_task(&self, attempt: &Attempt) -> Result<TaskOutput, AttemptError> {
        let task = &attempt.lease.task;
        match self.resolve_kind(&task.function_call_config, task.result_handler.as_ref())? {
            TaskKind::Map(map_task) => run_map_task(attempt, map_task),
            TaskKind::Standalone(run_standalone_task, plugin) => run_standalone_task(attempt, plugin),
        }
    }

    fn resolve_kind<'a>(&self, builder: &Plugin, handler: Option<&'a Plugin>) -> Result<TaskKind<'a>, AttemptError> {
        let build_inputs = self.builders.get(&builder.r#type).with_failure_code(BuilderNotFound)?;
        let Some(handler) = handler else {
            return Ok(TaskKind::Map(MapTask { build_inputs, writer: None }));
        };
        match self.result_handlers.get(&handler.r#type).with_failure_code(PluginNotFound)? {
            ResultHandler::Writer(open_writer) => {
                Ok(TaskKind::Map(MapTask { build_inputs, writer: Some((open_writer, handler)) }))
            }
            ResultHandler::StandaloneTask(run_task) if builder.r#type == NO_CALLS_BUILDER => {
                Ok(TaskKind::Standalone(run_task, handler))
            }
            ResultHandler::StandaloneTask(_) => {
                let message =
                    format!("{} needs the builder {NO_CALLS_BUILDER}, not {}", handler.r#type, builder.r#type);
                Err(AttemptError::new(PluginFailed, Error::invalid(message)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use blockx_common::{outcome::FailureCode, task::*};

    use super::*;
    use crate::registry::get_profile_lanes;

    fn resolve_kind_name(profile: &str, builder: &str, handler: Option<&str>) -> Result<&'static str, FailureCode> {
        let create_plugin = |type_name: &str| Plugin { r#type: type_name.to_owned(), config: None };
        let dispatcher = TaskDispatcher::new(get_profile_lanes(profile).unwrap()).unwrap();
        let handler = handler.map(create_plugin);
        match dispatcher.resolve_kind(&create_plugin(builder), handler.as_ref()) {
            Ok(TaskKind::Map(_)) => Ok("map"),
            Ok(TaskKind::Standalone(..)) => Ok("standalone"),
            Err(mut error) => Err(error.failure_mut().unwrap().code),
        }
    }

    #[test]
    fn result_handler_type_determines_the_task_kind() {
        for handler in [INGEST_WRITER, HEAD_WRITER, COMPACT_WRITER] {
            assert_eq!(resolve_kind_name("all", NO_CALLS_BUILDER, Some(handler)), Ok("standalone"));
        }
        for handler in [None, Some(BLOCK_WRITER), Some(RETURN_VALUE_WRITER)] {
            assert_eq!(resolve_kind_name("all", NO_CALLS_BUILDER, handler), Ok("map"));
            assert_eq!(resolve_kind_name("all", CALL_LIST_BUILDER, handler), Ok("map"));
        }
    }

    #[test]
    fn standalone_task_rejects_a_builder_with_calls() {
        assert_eq!(resolve_kind_name("all", CALL_LIST_BUILDER, Some(HEAD_WRITER)), Err(PluginFailed));
    }

    #[test]
    fn profile_has_only_the_types_of_its_lanes() {
        assert_eq!(resolve_kind_name("block", BUNDLE_BUILDER, Some(BUNDLE_WRITER)), Err(BuilderNotFound));
        assert_eq!(resolve_kind_name("block", BLOCK_BUILDER, Some(BUNDLE_WRITER)), Err(PluginNotFound));
        assert_eq!(resolve_kind_name("block", NO_CALLS_BUILDER, Some(COMPACT_WRITER)), Err(PluginNotFound));
        assert_eq!(resolve_kind_name("bundle", CALL_LIST_BUILDER, None), Err(BuilderNotFound));
        assert_eq!(resolve_kind_name("bundle", NO_CALLS_BUILDER, Some(HEAD_WRITER)), Err(PluginNotFound));
        assert_eq!(resolve_kind_name("bundle", BUNDLE_BUILDER, Some(BUNDLE_WRITER)), Ok("map"));
    }
}
