#include "textflag.h"

// func prefetch(address uintptr, bytes int)
TEXT ·prefetch(SB), NOSPLIT, $0-16
	MOVQ address+0(FP), AX
	MOVQ bytes+8(FP), CX

next:
	PREFETCHT0 (AX)
	ADDQ $64, AX
	SUBQ $64, CX
	JG   next
	RET
