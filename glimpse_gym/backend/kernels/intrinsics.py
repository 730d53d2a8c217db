"""LLVM intrinsics for the numba kernels."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils


@extending.intrinsic
def prefetch_address(typing_context: Any, address: Any) -> tuple[Any, Any]:
    """Start loading the cache line at `address`, without waiting for it."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = cgutils.voidptr_t, cgutils.int32_t
        function_type = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], function_type)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return types.void(types.int64), generate_code


@extending.intrinsic
def copy_bytes(typing_context: Any, target: Any, source: Any, byte_count: Any) -> tuple[Any, Any]:
    """Copy between two addresses. With a constant `byte_count` this compiles to one instruction."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, *pointers, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate_code
