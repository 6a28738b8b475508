#pragma once

/// Unrolls the next loop on a GPU, where a thread hides latency by having several loads in flight.
#ifdef __CUDA_ARCH__
#define SPOOL_PRAGMA(text) _Pragma(#text)
#define SPOOL_UNROLL(times) SPOOL_PRAGMA(unroll times)
#define SPOOL_UNROLL_ALL _Pragma("unroll")
#else
#define SPOOL_UNROLL_ALL
#define SPOOL_UNROLL(times)
#endif
