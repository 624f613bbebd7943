#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <string>

namespace normrun {

/// A thread-safe map that keeps the values used most recently.
template <class Value>
class Recent {
 public:
  explicit Recent(std::size_t limit) : limit_(limit) {}

  std::shared_ptr<const Value> find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto entry = std::ranges::find(entries_, key, &Entry::first);
    if (entry == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, entry);
    return entry->second;
  }

  void insert(const std::string& key, std::shared_ptr<const Value> value) {
    const std::lock_guard lock(mutex_);
    entries_.remove_if([&](const Entry& entry) { return entry.first == key; });
    entries_.emplace_front(key, std::move(value));
    if (entries_.size() > limit_) entries_.pop_back();
  }

 private:
  using Entry = std::pair<std::string, std::shared_ptr<const Value>>;

  std::size_t limit_;
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace normrun
