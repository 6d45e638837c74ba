#ifdef __x86_64__
#define FL_TARGET "avx2,fma,avx512f,avx512dq,avx512bw,avx512vl"
#define FL_VECTOR_BYTES 64
#define FL_BITS 32
#define FL_TABLE fl_avx512_f32
#include "../real_table.h"
#endif
