#pragma once

#include <functional>
#include <thread>

namespace elbowroom {

/// A thread that takes none of the program's signals. Not joinable if the system refuses one.
std::thread start_background_thread(const char* name, std::function<void()> body);

} // namespace elbowroom
