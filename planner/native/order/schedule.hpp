// A whole order with its live bytes, kept up to date as stretches of it are rewritten.
#pragma once

#include "order/problem.hpp"

namespace memplan::ordering {

class Schedule {
 public:
  explicit Schedule(const Problem& given)
      : problem(given),
        order_(indices(given.tasks)),
        position_(order_),
        last_use_(given.size.size()),
        before_(given.touches.size()),
        during_(given.touches.size()),
        level_(given.start),
        in_cone_(given.tasks) {
    measure(0, problem.tasks);
  }

  const Order& order() const { return order_; }
  Order stretch(int begin, int end) const { return {order_.begin() + begin, order_.begin() + end}; }
  int position(int task) const { return position_[task]; }
  int last_use(int buffer) const { return last_use_[buffer]; }  // a position
  Bytes during(int touch) const { return during_[touch]; }

  // `tasks` are those that lie from `begin` on, in a new order.
  void rewrite(int begin, const Order& tasks) {
    const int end = begin + count(tasks);
    for (int at = end - 1; at >= begin; --at) {
      for (int touch : problem.touches_of[order_[at]]) level_[problem.touches[touch].region] = before_[touch];
    }
    std::ranges::copy(tasks, order_.begin() + begin);
    measure(begin, end);
  }

  Peaks peaks() const {
    Peaks found = problem.floors;
    for (int touch = 0; touch < count(during_); ++touch) {
      Bytes& peak = found[problem.touches[touch].region];
      peak = std::max(peak, during_[touch]);
    }
    return found;
  }

  // Bytes above the caps, summed over a stretch. Floats that are only added come out alike on every platform.
  double excess(int begin, int end, const Peaks& caps) const {
    double sum = 0;
    for (int at = begin; at < end; ++at) {
      for (int touch : problem.touches_of[order_[at]]) {
        sum += static_cast<double>(std::max<Bytes>(during_[touch] - caps[problem.touches[touch].region], 0));
      }
    }
    return sum;
  }

  // The stretch between two positions, once the task at `from` has gone to `to` with all that must go along.
  Order moved(int from, int to) {
    const int step = from < to ? 1 : -1;
    const Lists<int>& leaders = from < to ? problem.earlier : problem.later;
    Order passed, cone;
    for (int at = from; at != to + step; at += step) {
      const int task = order_[at];
      problem.links_read += count(leaders[task]);
      in_cone_[task] = at == from || std::ranges::any_of(leaders[task], [&](int other) { return in_cone_[other]; });
      (in_cone_[task] ? cone : passed).push_back(task);
    }
    for (int task : cone) in_cone_[task] = false;
    passed.insert(passed.end(), cone.begin(), cone.end());
    if (step < 0) std::ranges::reverse(passed);
    return passed;
  }

  const Problem& problem;

 private:
  void measure(int begin, int end) {
    for (int at = begin; at < end; ++at) {
      position_[order_[at]] = at;
      for (int touch : problem.touches_of[order_[at]]) {
        for (int buffer : problem.uses[touch]) last_use_[buffer] = last_use_[buffer] < end ? at : last_use_[buffer];
      }
    }
    for (int at = begin; at < end; ++at) {
      for (int touch : problem.touches_of[order_[at]]) {
        const Effect effect = problem.effect(touch, [&](int buffer) { return last_use_[buffer] == at; });
        Bytes& level = level_[problem.touches[touch].region];
        before_[touch] = level;
        during_[touch] = level + effect.rise;
        level += effect.change;
      }
    }
  }

  Order order_;
  std::vector<int> position_, last_use_;
  std::vector<Bytes> before_, during_;  // by touch
  Peaks level_;
  std::vector<char> in_cone_;
};

// Runs and takes back the tasks of one stretch of a schedule, in any order that their edges allow.
class Cursor {
 public:
  explicit Cursor(const Schedule& schedule)
      : schedule_(schedule), problem_(schedule.problem), waits_(problem_.tasks), users_left_(problem_.size.size()) {
    open(0, problem_.tasks);
  }

  void open(int begin, int end) {
    const Order tasks = schedule_.stretch(begin, end);
    for (int task : tasks) {
      waits_[task] = 0;
      for (int other : problem_.earlier[task]) waits_[task] += schedule_.position(other) >= begin;
      for (int touch : problem_.touches_of[task]) {
        for (int buffer : problem_.uses[touch]) users_left_[buffer] = schedule_.last_use(buffer) >= end;
      }
    }
    for (int task : tasks) count_uses(task, 1);
  }

  bool is_ready(int task) const { return waits_[task] == 0; }
  bool is_dying(int buffer) const { return users_left_[buffer] == 1; }

  Effect effect(int touch) const {
    return problem_.effect(touch, [&](int buffer) { return is_dying(buffer); });
  }

  Effect effect_on_all_regions(int task) const {
    Effect sum{0, 0};
    for (int touch : problem_.touches_of[task]) {
      const Effect part = effect(touch);
      sum.rise += part.rise, sum.change += part.change;
    }
    return sum;
  }

  void run(int task) { shift(task, -1); }
  void take_back(int task) { shift(task, 1); }

 private:
  void shift(int task, int step) {
    waits_[task] += step;  // negative once it has run
    for (int other : problem_.later[task]) waits_[other] += step;
    problem_.links_read += count(problem_.later[task]);
    count_uses(task, step);
  }

  void count_uses(int task, int step) {
    for (int touch : problem_.touches_of[task]) {
      for (int buffer : problem_.uses[touch]) users_left_[buffer] += step;
    }
  }

  const Schedule& schedule_;
  const Problem& problem_;
  std::vector<int> waits_, users_left_;
};

}  // namespace memplan::ordering
