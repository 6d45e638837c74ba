#ifdef __x86_64__
#define FL_TARGET "avx2,fma"
#define FL_VECTOR_BYTES 32
#define FL_BITS 64
#define FL_TABLE fl_avx2_f64
#include "../real_table.h"
#endif
