// Lets the caller watch a search and end it early.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "common/basics.hpp"

namespace memplan {

class Control {
 public:
  using KeepGoing = std::function<bool(Bytes height, Bytes floor)>;

  explicit Control(KeepGoing keep_going) : keep_going_(std::move(keep_going)) {}

  void report(Bytes height, Bytes floor) { height_ = height, floor_ = floor; }

  // Any thread may ask. Only the one that started the search consults the caller, and not too often.
  bool must_stop() {
    if (!stopped_ && std::this_thread::get_id() == owner_ && Clock::now() >= next_poll_) {
      stopped_ = !keep_going_(height_, floor_);
      next_poll_ = Clock::now() + kPollInterval;
    }
    return stopped_;
  }

  static constexpr std::chrono::milliseconds kPollInterval{20};

 private:
  using Clock = std::chrono::steady_clock;

  KeepGoing keep_going_;
  std::thread::id owner_ = std::this_thread::get_id();
  Clock::time_point next_poll_{};
  std::atomic<bool> stopped_ = false;
  Bytes height_ = 0, floor_ = 0;
};

}  // namespace memplan
