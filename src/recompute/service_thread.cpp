#include "recompute/service_thread.hpp"

#include "os/background_thread.hpp"

namespace elbowroom {

ServiceThread::~ServiceThread() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
    changed_.notify_all();
  }
  if (thread_.joinable())
    thread_.join();
}

void ServiceThread::start() {
  thread_ = start_background_thread("elbowroom-redo", [this] { work(); });
}

void ServiceThread::call(const std::function<void()>& job) {
  Request request{job};
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return request_ == nullptr; });
  request_ = &request;
  changed_.notify_all();
  changed_.wait(lock, [&] { return request.is_done; });
  request_ = nullptr;
  changed_.notify_all();
  if (request.error)
    std::rethrow_exception(request.error);
}

void ServiceThread::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock,
                  [&] { return is_stopping_ || (request_ != nullptr && !request_->is_done); });
    if (is_stopping_)
      return;
    Request& request = *request_;
    lock.unlock();
    try {
      request.job();
    } catch (...) {
      request.error = std::current_exception();
    }
    lock.lock();
    request.is_done = true;
    changed_.notify_all();
  }
}

} // namespace elbowroom
