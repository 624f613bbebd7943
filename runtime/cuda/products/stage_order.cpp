#include "cuda/products/stage_order.hpp"

#include "base/algorithms.hpp"

namespace normrun::cuda {
namespace {

std::unique_ptr<Unit> unit_of(Stage stage) {
  auto unit = std::make_unique<Unit>();
  unit->add(std::move(stage));
  return unit;
}

/// Whether the order of two units matters, through any buffer but those that are `handed` from one to the other.
bool conflict(const Unit& one, const Unit& other, const std::vector<int>& handed = {}) {
  const auto overwrites = [&](const Unit& writer, const Unit& user) {
    return std::ranges::any_of(writer.writes, [&](int buffer) {
      return contains(user.writes, buffer) || (contains(user.reads, buffer) && !contains(handed, buffer));
    });
  };
  return overwrites(one, other) || overwrites(other, one);
}

}  // namespace

void Unit::add(Stage stage) {
  for (const int buffer : reads_of(stage)) append_once(reads, buffer);
  for (const int buffer : writes_of(stage)) append_once(writes, buffer);
  stages.push_back(std::move(stage));
}

StageOrder::StageOrder(std::vector<Stage> stages) {
  for (Stage& stage : stages) units_.push_back(unit_of(std::move(stage)));
}

Units StageOrder::users_of(int buffer, std::vector<int> Unit::*use) const {
  Units users;
  for (const auto& unit : units_) {
    if (contains(*unit.*use, buffer)) users.push_back(unit.get());
  }
  return users;
}

std::optional<Units> StageOrder::find_followers(const Units& members) const {
  Units seen;
  Units followers;
  for (auto place = units_.begin(); seen.size() < members.size(); ++place) {
    const auto precedes = [&](const Unit* earlier) { return conflict(*earlier, **place); };
    if (contains(members, place->get())) {
      if (std::ranges::any_of(followers, precedes)) return std::nullopt;
      seen.push_back(place->get());
    } else if (std::ranges::any_of(seen, precedes) || std::ranges::any_of(followers, precedes)) {
      followers.push_back(place->get());
    }
  }
  return followers;
}

bool StageOrder::can_join(const Units& members, const Units& joining, const std::vector<int>& handed) const {
  for (const Unit* unit : joining) {
    if (std::ranges::any_of(members,
                            [&](const Unit* member) { return member == unit || conflict(*member, *unit, handed); }))
      return false;
  }
  Units all = members;
  append_all(all, joining);
  return find_followers(all).has_value();
}

Unit& StageOrder::merge(const Units& members) {
  const Units followers = find_followers(members).value();
  const auto is_member = [&](const auto& unit) { return contains(members, unit.get()); };
  const auto after_last = std::find_if(units_.rbegin(), units_.rend(), is_member).base();
  const auto place = std::stable_partition(std::ranges::find_if(units_, is_member), after_last,
                                           [&](const auto& unit) { return !contains(followers, unit.get()); });
  Unit& merged = **units_.insert(place, std::make_unique<Unit>());
  for (Unit* member : members) merged.add(std::move(member->stages[0]));
  std::erase_if(units_, is_member);
  return merged;
}

std::function<void()> StageOrder::split(Unit& unit, const SplitRegion& parts) {
  const auto place = std::ranges::find(units_, &unit, &std::unique_ptr<Unit>::get);
  const Unit* const rest = parts.rest ? units_.insert(place + 1, unit_of(*parts.rest))->get() : nullptr;
  return [this, &unit, rest, whole = std::exchange(unit, std::move(*unit_of(parts.front)))] {
    unit = whole;
    std::erase_if(units_, [&](const auto& other) { return other.get() == rest; });
  };
}

}  // namespace normrun::cuda
