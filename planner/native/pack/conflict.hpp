// Which items, at which levels, a failure of the exact search depends on.
//
// A decision that raised none of them can be jumped over. The account leaves out why floating items rose, so a jump
// may skip a packing: it speeds up finding one, and is never used for a proof.
#pragma once

#include "pack/partial_packing.hpp"

namespace memplan {

template <class T>
class Conflict {
 public:
  explicit Conflict(int items) : level_(items) {
    members_.reserve(items);
    reasons_.reserve(std::size_t{64} * items);
  }

  // Start from the step that has just failed.
  void explain(const PartialPacking<T>& state) {
    for (int item : members_) level_[item] = 0;
    members_.clear();
    const Board<T>& board = state.board();
    const int section = state.failed_section();
    const T reach = state.failed_reach();
    for (int row = 0; row < board.rows(); ++row) {
      const T level = board.level(row, section);
      if (level != Board<T>::kEmpty && level > reach) add(board.owner(row, section), reach < 0 ? level : reach + 1);
    }
  }

  // After an undo: whether it lowered an item too far for the failure to stand.
  bool is_loosened(const PartialPacking<T>& state) {
    bool loosened = false;
    for (int item : members_) {
      if (state.level(item) < level_[item]) loosened = true, level_[item] = std::max<T>(state.level(item), 1);
    }
    return loosened;
  }

  // The conflict is kept as the reason for the rejection that it leads to. Reasons form a stack.
  int reasons() const { return count(reasons_); }
  void drop_reasons(int from) { reasons_.resize(from); }

  void keep_as_reason(int rejected, T level) {
    add(rejected, level);
    for (int item : members_) {
      if (level_[item] > 1) reasons_.push_back({item, level_[item]});
    }
  }

  void take_in_reasons(int from, const PartialPacking<T>& state) {
    for (int k = from; k < reasons(); ++k) {
      add(reasons_[k].item, std::min(reasons_[k].level, state.level(reasons_[k].item)));
    }
  }

  int size() const { return count(members_); }

 private:
  struct Reason {
    int item;
    T level;
  };

  void add(int item, T level) {
    if (level > 0 && level_[item] == 0) members_.push_back(item);
    level_[item] = std::max(level_[item], level);
  }

  std::vector<T> level_;  // the least that each member must have; 0 for other items
  std::vector<int> members_;
  std::vector<Reason> reasons_;
};

}  // namespace memplan
