def check_buffers(a,b): return []
