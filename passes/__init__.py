"""The passes, in a folder for each stage. `driver` names them and orders them."""
