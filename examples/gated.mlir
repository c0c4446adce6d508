// A gated unit: split x in two, and join the gated half with the sum of the halves.
!whole = tensor<2048x1024xf32>
!half = tensor<2048x512xf32>

func.func @main(%x: !whole) -> !whole {
  %value, %gate = abut.split %x axis = 1 : (!whole) -> (!half, !half)
  %empty = tensor.empty() : !half
  %gated = linalg.mul ins(%value, %gate : !half, !half) outs(%empty : !half) -> !half
  %sum = linalg.add ins(%value, %gate : !half, !half) outs(%empty : !half) -> !half
  %joined = abut.concat %gated, %sum axis = 1 : (!half, !half) -> !whole
  return %joined : !whole
}
