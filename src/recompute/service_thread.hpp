#pragma once

#include "base/mutex.hpp"

#include <functional>
#include <thread>

namespace elbowroom {

/// Runs jobs for callers that wait for them, one at a time, on a thread that does nothing else.
class ServiceThread {
public:
  ServiceThread() = default;
  ServiceThread(const ServiceThread&) = delete;
  ServiceThread& operator=(const ServiceThread&) = delete;
  ~ServiceThread();

  /// While it is not running. The system may refuse.
  void start();
  [[nodiscard]] bool is_running() const { return thread_.joinable(); }

  /// Throws what `job` throws. It is running.
  void call(const std::function<void()>& job);

private:
  struct Request {
    const std::function<void()>& job;
    std::exception_ptr error{};
    bool is_done = false;
  };

  void work();

  Mutex mutex_{Rank::kRuntime};
  Condition changed_;
  Request* request_ = nullptr;
  bool is_stopping_ = false;
  std::thread thread_;
};

} // namespace elbowroom
