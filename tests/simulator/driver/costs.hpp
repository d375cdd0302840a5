#pragma once

// Every figure behind simulated time. The mapping costs are published ones; the rest are round
// numbers for a modest GPU on PCIe 3. None was measured by this project.
//
// Streams overlap freely: kernels contend for neither the GPU nor the bus. Copies queue for one
// engine per device and direction, in the order they were issued. Issuing work is free.
//
// All host threads share one clock, as if they took turns: the time that any of them spends in a
// mapping call, a wait or a query delays them all. A background thread thus never hides a cost.

#include "simulator/driver/basics.hpp"

namespace simulator::cost {

constexpr Nanoseconds kMicrosecond = 1000;

// For each 2 MiB.
constexpr Nanoseconds kCreate = 29 * kMicrosecond;
constexpr Nanoseconds kCreateOnHost = 2 * (115 * kMicrosecond);
constexpr Nanoseconds kMap = 2 * kMicrosecond;
constexpr Nanoseconds kSetAccess = 38 * kMicrosecond;
constexpr Nanoseconds kUnmap = 34 * kMicrosecond;
constexpr Nanoseconds kRelease = 23 * kMicrosecond;

constexpr Nanoseconds of_mapping(Nanoseconds each, Bytes size) {
  return each * (round_up(size, 2 * kMiB) / (2 * kMiB));
}

constexpr Nanoseconds kStart = 5 * kMicrosecond;
constexpr Bytes kGpuBytesPerNanosecond = 200;
constexpr Bytes kBusBytesPerNanosecond = 12;

/// Of a kernel or a copy.
constexpr Nanoseconds of_work(Bytes on_gpu, Bytes over_bus) {
  return kStart + on_gpu / kGpuBytesPerNanosecond + over_bus / kBusBytesPerNanosecond;
}

/// Of a query that says "not ready". It doubles with each, so that polling soon ends.
constexpr Nanoseconds of_query(unsigned earlier) {
  return kMicrosecond << (earlier < 30 ? earlier : 30);
}

} // namespace simulator::cost
