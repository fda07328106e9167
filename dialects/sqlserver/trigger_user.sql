-- The triggers run as this user, so writers need no rights here, whoever owns their schema.
CREATE USER rowtap WITHOUT LOGIN;

-- Without UNMASK, a trigger would log a masked column's mask.
GRANT UNMASK TO rowtap;
