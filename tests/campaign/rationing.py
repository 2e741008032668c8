"""A NumPy allocator that refuses large arrays. A random broadcast can ask for many gigabytes."""

from tests.guarded import allocating_with

MOST_BYTES = 4 << 20

ALLOCATOR = f"""
declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare ptr @realloc(ptr, i64)
declare void @free(ptr)

define i64 @rationed(i64 %bytes) {{
  %large = icmp ugt i64 %bytes, {MOST_BYTES}
  %asked = select i1 %large, i64 -1, i64 %bytes
  ret i64 %asked
}}
define ptr @allocate(ptr %context, i64 %bytes) {{
  %asked = call i64 @rationed(i64 %bytes)
  %data = call ptr @malloc(i64 %asked)
  ret ptr %data
}}
define ptr @zeroed(ptr %context, i64 %count, i64 %size) {{
  %bytes = mul i64 %count, %size
  %asked = call i64 @rationed(i64 %bytes)
  %data = call ptr @calloc(i64 %asked, i64 1)
  ret ptr %data
}}
define ptr @resize(ptr %context, ptr %old, i64 %bytes) {{
  %data = call ptr @realloc(ptr %old, i64 %bytes)
  ret ptr %data
}}
define void @release(ptr %context, ptr %data, i64 %bytes) {{
  call void @free(ptr %data)
  ret void
}}
"""


def rationed():
    return allocating_with(ALLOCATOR)
