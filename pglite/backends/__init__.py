"""Where tables live and work runs. `choice.py` imports only the backend that a run asks for."""
