#pragma once

#include <normrun/dtype.hpp>
#include <normrun/error.hpp>
#include <normrun/function.hpp>
#include <normrun/graph.hpp>
#include <normrun/log.hpp>
#include <normrun/plan.hpp>
#include <normrun/session.hpp>
