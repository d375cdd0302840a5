#pragma once

// Where a search for the holders of memory starts. Every call needs the GIL.

#include "object_walk.hpp"

namespace elbowroom {

/// The variables of the user's own running functions and modules.
void add_users_variables(ObjectWalk& walk);

/// The same for every library.
void add_libraries_variables(ObjectWalk& walk);

/// What holds memory behind the user's back: a notebook's outputs, and the last traceback.
void add_history(ObjectWalk& walk);

/// An unreachable object, which is named for its class, or a function for itself.
void add_garbage(ObjectWalk& walk, nanobind::handle object);

/// Whether a thread other than this one is changing autograd graphs, by running them backward.
[[nodiscard]] bool is_backward_running_elsewhere();

} // namespace elbowroom
