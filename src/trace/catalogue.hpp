#pragma once

#include "trace/events.hpp"

#include <deque>
#include <string>

namespace elbowroom::trace {

/// What a whole stack says, worked out once.
struct Stack {
  StackId user = 0;                    ///< its innermost frame in the user's own code
  TextId module = 0;                   ///< the innermost layer that is running
  Activity activity = Activity::kNone; ///< the innermost
};

/// The texts, stacks and devices that a trace has defined so far. Entry 0 of the first two is none.
struct Catalogue {
  void add(const Frame& frame) {
    Stack stack = stacks[frame.caller];
    stack.user = frame.is_users ? static_cast<StackId>(frames.size()) : stack.user;
    stack.module = frame.module != 0 ? frame.module : stack.module;
    // A layer that backward runs again, as for a checkpoint, is still part of backward.
    const bool is_rerun =
        frame.activity == Activity::kForward && stack.activity == Activity::kBackward;
    stack.activity =
        frame.activity != Activity::kNone && !is_rerun ? frame.activity : stack.activity;
    frames.push_back(frame);
    stacks.push_back(stack);
  }

  std::deque<std::string> texts{1};
  std::vector<Frame> frames{Frame{}};
  std::vector<Stack> stacks{Stack{}};
  std::vector<TextId> devices;
};

} // namespace elbowroom::trace
