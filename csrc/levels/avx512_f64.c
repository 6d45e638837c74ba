#ifdef __x86_64__
#define FL_TARGET "avx2,fma,avx512f,avx512dq,avx512bw,avx512vl"
#define FL_VECTOR_BYTES 64
#define FL_BITS 64
#define FL_TABLE fl_avx512_f64
#include "../real_table.h"
#endif
